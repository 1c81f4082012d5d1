// Split dimensions shrink to one device's part.
// RUN: epl-opt %s --split-input-file --epl-propagate-layouts --epl-insert-collectives --epl-localize --verify-diagnostics | FileCheck %s --implicit-check-not=epl.layout

// CHECK-LABEL: epl.model
// CHECK-SAME: form local
// CHECK: epl.parameter @w : tensor<3xf32>
// CHECK: epl.input "x" : tensor<2x3xf32>
// CHECK: nn.transpose {{.*}} -> tensor<3x2xf32>
// CHECK: nn.reshape {{.*}} -> tensor<6xf32>
// CHECK: epl.all_gather {{.*}} dim 0 groups 3 : tensor<6xf32> -> tensor<12xf32>
// CHECK: nn.scan {{.*}} : tensor<12xf32>
epl.model version 1 form global mesh <data = 2> {
  epl.parameter @w : tensor<3xf32>
  epl.function train {
    %x = epl.input "x" : tensor<4x3xf32>
    %0 = nn.transpose %x [1, 0] : tensor<4x3xf32> -> tensor<3x4xf32>
    %1 = nn.reshape %0 : tensor<3x4xf32> -> tensor<12xf32>
    %2 = nn.scan %1 axis 0 : tensor<12xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
