// RUN: epl-opt %s --parallelize=split.device_count=2 | FileCheck %s --implicit-check-not='all_reduce{{.*}}tensor<16x4x8xf32>'

// A split sums a token's four rows once they are combined, and the router's gradient once it is a number for each row.
// CHECK: epl.function train
// CHECK: epl.all_reduce sum over "split" {{.*}}: tensor<16x8xf32>
// CHECK: epl.all_reduce sum over "split" {{.*}}: tensor<16x4xf32>

epl.model version 1 {
  epl.parameter @up : tensor<6x8x64xf32>
  epl.parameter @down : tensor<6x64x8xf32>
  epl.parameter @router : tensor<8x4xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<16x8xf32>
    %route = epl.input "route" : tensor<16x4xi64>
    %up = epl.read @up : tensor<6x8x64xf32>
    %down = epl.read @down : tensor<6x64x8xf32>
    %router = epl.read @router : tensor<8x4xf32>
    %groups = nn.reshape %route : tensor<16x4xi64> -> tensor<64xi64>
    %spread = nn.broadcast %x dims [0, 2] : tensor<16x8xf32> -> tensor<16x4x8xf32>
    %rows = nn.reshape %spread : tensor<16x4x8xf32> -> tensor<64x8xf32>
    %0 = nn.grouped_matmul %rows, %up by %groups : (tensor<64x8xf32>, tensor<6x8x64xf32>, tensor<64xi64>) -> tensor<64x64xf32>
    %1 = nn.tanh %0 : tensor<64x64xf32>
    %2 = nn.grouped_matmul %1, %down by %groups : (tensor<64x64xf32>, tensor<6x64x8xf32>, tensor<64xi64>) -> tensor<64x8xf32>
    %3 = nn.reshape %2 : tensor<64x8xf32> -> tensor<16x4x8xf32>
    %scores = nn.contract "bi,io->bo" %x, %router : (tensor<16x8xf32>, tensor<8x4xf32>) -> tensor<16x4xf32>
    %gates = nn.softmax %scores axis 1 : tensor<16x4xf32>
    %weights = nn.broadcast %gates dims [0, 1] : tensor<16x4xf32> -> tensor<16x4x8xf32>
    %4 = nn.mul %3, %weights : tensor<16x4x8xf32>
    %5 = nn.reduce sum %4 axes [1] : tensor<16x4x8xf32> -> tensor<16x8xf32>
    %6 = nn.tanh %5 : tensor<16x8xf32>
    %loss = nn.reduce mean %6 axes [0, 1] : tensor<16x8xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
