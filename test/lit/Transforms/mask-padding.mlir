// Evaluation ignores the rows beyond a short batch.
// RUN: epl-opt %s --split-input-file --epl-mask-padding --verify-diagnostics | FileCheck %s

// A mean counts the real rows alone.
// CHECK-LABEL: epl.model
// CHECK: epl.function train {
// CHECK: epl.function evaluate padded
// CHECK: %[[X:.*]] = epl.input
// CHECK: epl.run_value valid_rows
// CHECK: %[[REAL:.*]] = nn.compare lt
// CHECK: %[[ZERO:.*]] = nn.constant dense<0.0
// CHECK: %[[MASKED:.*]] = nn.select %[[REAL]], %[[X]], %[[ZERO]]
// CHECK: %[[MEAN:.*]] = nn.reduce mean %[[MASKED]]
// CHECK: %[[COUNT:.*]] = nn.cast
// CHECK: %[[BATCH:.*]] = nn.constant dense<4.0
// CHECK: %[[RATIO:.*]] = nn.div %[[BATCH]], %[[COUNT]]
// CHECK: %[[LOSS:.*]] = nn.mul %[[MEAN]], %[[RATIO]]
// CHECK: epl.output "loss" %[[LOSS]]
epl.model version 1 {
  epl.function train {
    %0 = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
  }
  epl.function evaluate {
    %x = epl.input "x" : tensor<4xf32>
    %loss = nn.reduce mean %x axes [0] : tensor<4xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// A maximum sees -inf there, wherever a reshape has put the rows.
// CHECK-LABEL: epl.model
// CHECK: evaluate padded
// CHECK: nn.broadcast {{.*}} dims [1] : tensor<4xi1> -> tensor<3x4x1xi1>
// CHECK: %[[LOWEST:.*]] = nn.constant dense<0xFF800000>
// CHECK: %[[MASKED:.*]] = nn.select {{.*}}, %[[LOWEST]]
// CHECK: nn.reduce max %[[MASKED]]
epl.model version 1 {
  epl.function train {
    %0 = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
  }
  epl.function evaluate {
    %x = epl.input "x" : tensor<4x3xf32>
    %0 = nn.transpose %x [1, 0] : tensor<4x3xf32> -> tensor<3x4xf32>
    %1 = nn.reshape %0 : tensor<3x4xf32> -> tensor<12xf32>
    %loss = nn.reduce max %1 axes [0] : tensor<12xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// A product over the rows masks both sides, since 0 * NaN is NaN.
// CHECK-LABEL: epl.model
// CHECK: evaluate padded
// CHECK: %[[LHS:.*]] = nn.select
// CHECK: %[[RHS:.*]] = nn.select
// CHECK: nn.contract "b,b->" %[[LHS]], %[[RHS]]
epl.model version 1 {
  epl.function train {
    %0 = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
  }
  epl.function evaluate {
    %x = epl.input "x" : tensor<4xf32>
    %loss = nn.contract "b,b->" %x, %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// Rows that meet in a softmax need whole batches.
// CHECK-LABEL: epl.model
// CHECK: epl.function evaluate {
// CHECK-NOT: valid_rows
epl.model version 1 {
  epl.function train {
    %0 = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
  }
  epl.function evaluate {
    %x = epl.input "x" : tensor<4xf32>
    %0 = nn.softmax %x axis 0 : tensor<4xf32>
    %loss = nn.reduce sum %0 axes [0] : tensor<4xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
