// Three devices hold four rows each, and two take six each. Neither pass gathers them.
// RUN: epl-opt %s --parallelize --verify-diagnostics | sed '/function evaluate/,$d' \
// RUN:   | FileCheck %s --implicit-check-not=epl.all_gather

// CHECK-LABEL: epl.function train {
// CHECK: epl.send {{.*}} sharded : tensor<4x1x16xf32>
// CHECK: epl.receive {{.*}} sharded : tensor<4x1x16xf32>
// CHECK-LABEL: epl.function train stage 1 {
// CHECK: epl.receive {{.*}} sharded : tensor<6x1x16xf32>
// CHECK: epl.send {{.*}} sharded : tensor<6x1x16xf32>
epl.model version 1 {
  epl.parameter @first : tensor<8x16xf32> init normal(0.0, 0.1)
  epl.parameter @second : tensor<16x4xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<12x8xf32>
    %h = epl.replicate(3) -> tensor<12x16xf32> {
      %w = epl.read @first : tensor<8x16xf32>
      %0 = nn.contract "bi,io->bo" %x, %w : (tensor<12x8xf32>, tensor<8x16xf32>) -> tensor<12x16xf32>
      epl.yield %0 : tensor<12x16xf32>
    }
    %loss = epl.replicate(2) -> tensor<f32> {
      %w = epl.read @second : tensor<16x4xf32>
      %0 = nn.contract "bi,io->bo" %h, %w : (tensor<12x16xf32>, tensor<16x4xf32>) -> tensor<12x4xf32>
      %1 = nn.mul %0, %0 : tensor<12x4xf32>
      %2 = nn.reduce mean %1 axes [0, 1] : tensor<12x4xf32> -> tensor<f32>
      epl.yield %2 : tensor<f32>
    }
    epl.output "loss" %loss : tensor<f32>
  }
}
