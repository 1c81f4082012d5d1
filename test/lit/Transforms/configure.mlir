// Scopes dissolve into a mesh.
// RUN: epl-opt %s --split-input-file --epl-configure --verify-diagnostics | FileCheck %s --implicit-check-not=epl.replicate --implicit-check-not=epl.split

// CHECK-LABEL: epl.model
// CHECK-SAME: mesh <data = 1> {
epl.model version 1 {
  epl.parameter @w : tensor<4xf32>

  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    %loss = nn.contract "b,b->" %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// CHECK-LABEL: epl.model
// CHECK-SAME: mesh <data = 2> {
// CHECK: %[[LOSS:.*]] = nn.contract
// CHECK-NEXT: epl.output "loss" %[[LOSS]]
epl.model version 1 {
  epl.parameter @w : tensor<4xf32>

  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    %loss = epl.replicate(2) -> tensor<f32> {
      %0 = nn.contract "b,b->" %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
      epl.yield %0 : tensor<f32>
    }
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// Devices left over repeat the arrangement.
// CHECK-LABEL: epl.model
// CHECK-SAME: mesh <data = 4> config {devices = "4"}
epl.model version 1 config {devices = 4} {
  epl.parameter @w : tensor<4xf32>

  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    epl.replicate(2) {
    }
    %loss = nn.contract "b,b->" %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// CHECK-LABEL: epl.model
// CHECK-SAME: mesh <data = 1> {
epl.model version 1 {
  epl.parameter @w : tensor<4xf32>

  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    epl.split(1) {
    }
    %loss = nn.contract "b,b->" %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
