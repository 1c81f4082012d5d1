// RUN: epl-opt %s --parallelize | epl-translate --target=cuda --emit=exec | FileCheck %s

// Only a kernel that reaches past 2^30 elements counts in 64 bits.
// CHECK:      func.func @kernel{{[0-9]+}}({{.*}}memref<4294967296xf32>
// CHECK:      gpu.thread_id
// CHECK-NEXT: arith.index_cast {{.*}} : index to i64
// CHECK:      func.func @kernel{{[0-9]+}}(%arg0: memref<{{1024|512|1}}xf32>
// CHECK:      gpu.thread_id
// CHECK-NEXT: arith.index_cast {{.*}} : index to i32

epl.model version 1 {
  epl.parameter @w : tensor<65536xf32> init constant(1.0)
  epl.optimizer sgd {lr = 0.1}
  epl.function train {
    %x = epl.input "x" : tensor<65536x65536xf32>
    %w = epl.read @w : tensor<65536xf32>
    %0 = nn.broadcast %w dims [1] : tensor<65536xf32> -> tensor<65536x65536xf32>
    %1 = nn.mul %x, %0 : tensor<65536x65536xf32>
    %loss = nn.reduce sum %1 axes [0, 1] : tensor<65536x65536xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
