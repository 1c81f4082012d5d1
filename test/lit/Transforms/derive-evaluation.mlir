// A model gets its evaluate and predict functions.
// RUN: epl-opt %s --split-input-file --epl-derive-evaluation --verify-diagnostics | FileCheck %s

// Dropout stays in training alone, and prediction needs no label.
// CHECK-LABEL: epl.model
// CHECK: epl.function train
// CHECK: nn.dropout
// CHECK-NOT: "scores"
// CHECK: epl.function evaluate
// CHECK-NOT: {{nn.dropout|"scores"}}
// CHECK: epl.output "loss"
// CHECK-NEXT: }
// CHECK-NEXT: epl.function predict
// CHECK-NEXT: %[[X:.*]] = epl.input "x"
// CHECK-NEXT: %[[SCORES:.*]] = nn.tanh %[[X]]
// CHECK-NEXT: epl.output "scores" %[[SCORES]]
// CHECK-NEXT: }
epl.model version 1 {
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %label = epl.input "label" : tensor<4xf32>
    %0 = nn.dropout %x rate 0.5 stream 0 : tensor<4xf32>
    %1 = nn.tanh %0 : tensor<4xf32>
    epl.output "scores" %1 : tensor<4xf32>
    %loss = nn.contract "b,b->" %1, %label : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// A write is a mode that only the model's author can switch off.
// CHECK-LABEL: epl.model
// CHECK: epl.function train
// CHECK-NOT: epl.function
epl.model version 1 {
  epl.parameter @w : tensor<4xf32>

  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    epl.write @w, %x : tensor<4xf32>
    %loss = nn.contract "b,b->" %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// So is randomness other than dropout.
// CHECK-LABEL: epl.model
// CHECK: epl.function train
// CHECK-NOT: epl.function
epl.model version 1 {
  epl.parameter @w : tensor<4xf32>

  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    %key = nn.key stream 0 : tensor<i64>
    %loss = nn.contract "b,b->" %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// The model's own evaluation is kept. Without rows there is nothing to predict.
// CHECK-LABEL: epl.model
// CHECK: epl.function evaluate
// CHECK: nn.reduce max
// CHECK-NOT: epl.function
epl.model version 1 {
  epl.parameter @w : tensor<4xf32>

  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    %loss = nn.contract "b,b->" %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function evaluate {
    %x = epl.input "x" : tensor<4xf32>
    %loss = nn.reduce max %x axes [0] : tensor<4xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// CHECK-LABEL: epl.model
// CHECK-NOT: "table"
epl.model version 1 {
  epl.parameter @w : tensor<4xf32>

  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    %0 = nn.constant dense<1.0> : tensor<7xf32>
    // expected-warning @+1 {{the output 'table' is left out: it is no scalar, and its first dimension is not the batch of 4}}
    epl.output "table" %0 : tensor<7xf32>
    %loss = nn.contract "b,b->" %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
