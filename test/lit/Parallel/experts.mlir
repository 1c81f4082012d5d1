// Colocated, tokens travel to their experts and back, forward and backward. Only the gate's gradient is summed.
// RUN: epl-opt %s --parallelize="cluster.colocate_split_and_replicate" --verify-diagnostics | sed '/function evaluate/,$d' \
// RUN:   | FileCheck %s --implicit-check-not=epl.all_ --implicit-check-not=epl.reduce_scatter

// CHECK: widths [2]
// CHECK: @gate : tensor<32x4x4xf32>
// CHECK: @up : tensor<2x32x128xf32>
// CHECK: @down : tensor<2x128x32xf32>
// CHECK: epl.all_to_all {{.*}} dim 1 groups 1 to 0 groups 1 : tensor<4x4x4x32xf32> -> tensor<2x8x4x32xf32>
// CHECK: epl.all_to_all {{.*}} dim 0 groups 1 to 1 groups 1 : tensor<2x8x4x32xf32> -> tensor<4x4x4x32xf32>
// CHECK: epl.all_reduce {{.*}} : tensor<f32>
// CHECK: epl.all_to_all {{.*}} dim 1 groups 1 to 0 groups 1 : tensor<4x4x4x32xf32> -> tensor<2x8x4x32xf32>
// CHECK: epl.all_to_all {{.*}} dim 0 groups 1 to 1 groups 1 : tensor<2x8x4x32xf32> -> tensor<4x4x4x32xf32>
// CHECK: epl.all_reduce {{.*}} : tensor<32x4x4xf32>
epl.model version 1 {
  epl.parameter @gate : tensor<32x4x4xf32> init normal(0.0, 0.1)
  epl.parameter @up : tensor<4x32x128xf32> init normal(0.0, 0.1)
  epl.parameter @down : tensor<4x128x32xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<8x16x32xf32>
    %routes, %sent = epl.replicate(2) -> tensor<8x16x4x4xf32>, tensor<4x8x4x32xf32> {
      %gate = epl.read @gate : tensor<32x4x4xf32>
      %scores = nn.contract "gsm,mec->gsec" %x, %gate : (tensor<8x16x32xf32>, tensor<32x4x4xf32>) -> tensor<8x16x4x4xf32>
      %0 = nn.softmax %scores axis 2 : tensor<8x16x4x4xf32>
      %1 = nn.contract "gsec,gsm->egcm" %0, %x : (tensor<8x16x4x4xf32>, tensor<8x16x32xf32>) -> tensor<4x8x4x32xf32>
      epl.yield %0, %1 : tensor<8x16x4x4xf32>, tensor<4x8x4x32xf32>
    }
    %answers = epl.split(2) -> tensor<4x8x4x32xf32> {
      %up = epl.read @up : tensor<4x32x128xf32>
      %0 = nn.contract "egcm,emh->egch" %sent, %up : (tensor<4x8x4x32xf32>, tensor<4x32x128xf32>) -> tensor<4x8x4x128xf32>
      %1 = nn.relu %0 : tensor<4x8x4x128xf32>
      %down = epl.read @down : tensor<4x128x32xf32>
      %2 = nn.contract "egch,ehm->egcm" %1, %down : (tensor<4x8x4x128xf32>, tensor<4x128x32xf32>) -> tensor<4x8x4x32xf32>
      epl.yield %2 : tensor<4x8x4x32xf32>
    }
    %loss = epl.replicate(2) -> tensor<f32> {
      %0 = nn.contract "gsec,egcm->gsm" %routes, %answers : (tensor<8x16x4x4xf32>, tensor<4x8x4x32xf32>) -> tensor<8x16x32xf32>
      %1 = nn.tanh %0 : tensor<8x16x32xf32>
      %2 = nn.reduce mean %1 axes [0, 1, 2] : tensor<8x16x32xf32> -> tensor<f32>
      epl.yield %2 : tensor<f32>
    }
    epl.output "loss" %loss : tensor<f32>
  }
}
