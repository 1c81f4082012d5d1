// The shape of the backward pass and the update. The numerics tests prove their values.
// RUN: epl-opt %s --split-input-file --epl-differentiate --canonicalize --cse --verify-diagnostics | FileCheck %s

// CHECK-LABEL: epl.model
// CHECK-SAME: form global
// CHECK: %[[X:.*]] = epl.input
// CHECK: %[[W:.*]] = epl.read @w
// CHECK: %[[TERM:.*]] = nn.contract "b,->b" %[[X]]
// CHECK: %[[GRADIENT:.*]] = epl.gradient @w, %[[TERM]]
// CHECK: epl.run_value learning_rate
// CHECK: %[[STEP:.*]] = nn.mul %[[GRADIENT]]
// CHECK: %[[NEXT:.*]] = nn.sub %[[W]], %[[STEP]]
// CHECK: epl.write @w, %[[NEXT]]
epl.model version 1 {
  epl.parameter @w : tensor<4xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    %loss = nn.contract "b,b->" %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// A tied weight has one gradient; frozen and unused ones have neither that nor state.
// CHECK-LABEL: epl.model
// CHECK-NOT: @optimizer.{{frozen|unused}}
// CHECK: epl.parameter @optimizer.w.momentum_buffer : tensor<4xf32> role optimizer
// CHECK-NOT: {{@optimizer.frozen|@optimizer.unused|epl.gradient}}
// CHECK: epl.gradient @w
// CHECK-NOT: {{epl.gradient|@frozen|@unused}}
epl.model version 1 {
  epl.parameter @w : tensor<4xf32>
  epl.parameter @frozen : tensor<4xf32>
  epl.parameter @unused : tensor<4xf32>
  epl.optimizer sgd {momentum = 0.9} for [@w, @unused]
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    %again = epl.read @w : tensor<4xf32>
    %frozen = epl.read @frozen : tensor<4xf32>
    %0 = nn.mul %x, %again : tensor<4xf32>
    %1 = nn.mul %0, %frozen : tensor<4xf32>
    %loss = nn.contract "b,b->" %1, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// Clipping sees all groups, and each group has its own rate.
// CHECK-LABEL: epl.model
// CHECK-COUNT-2: epl.gradient
// CHECK: %[[TOTAL:.*]] = nn.add
// CHECK: %[[NORM:.*]] = nn.sqrt %[[TOTAL]]
// CHECK: epl.output "grad_norm" %[[NORM]]
// CHECK: epl.run_value learning_rate index 1
// CHECK: epl.write @v
// CHECK: epl.run_value learning_rate :
// CHECK: epl.write @w
epl.model version 1 clip_norm 1.0 {
  epl.parameter @w : tensor<4xf32>
  epl.parameter @v : tensor<4xf32>
  epl.optimizer sgd {} for [@w]
  epl.optimizer sgd {} for [@v]
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    %v = epl.read @v : tensor<4xf32>
    %0 = nn.mul %x, %w : tensor<4xf32>
    %loss = nn.contract "b,b->" %0, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// The gradients of slices that tile a tensor are joined, not padded and added.
// CHECK-LABEL: epl.model
// CHECK-NOT: nn.pad
// CHECK: %[[JOINED:.*]] = nn.concat
// CHECK: epl.gradient @w, %[[JOINED]]
epl.model version 1 {
  epl.parameter @w : tensor<8xf32>
  epl.optimizer sgd {}
  epl.function train {
    %w = epl.read @w : tensor<8xf32>
    %0 = nn.slice %w starts [0] steps [1] : tensor<8xf32> -> tensor<4xf32>
    %1 = nn.slice %w starts [4] steps [1] : tensor<8xf32> -> tensor<4xf32>
    %loss = nn.contract "b,b->" %0, %1 : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// One operation gives the gradients of query, key and value.
// CHECK-LABEL: epl.model
// CHECK: nn.attention_grad
// CHECK-NOT: nn.attention_grad
epl.model version 1 {
  epl.parameter @w : tensor<4x1x2x2xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<4x1x2x2xf32>
    %w = epl.read @w : tensor<4x1x2x2xf32>
    %0:2 = nn.attention %w, %w, %w scale 1.0 bias %x : (tensor<4x1x2x2xf32>, tensor<4x1x2x2xf32>, tensor<4x1x2x2xf32>, tensor<4x1x2x2xf32>) -> (tensor<4x1x2x2xf32>, tensor<4x1x2xf32>)
    %loss = nn.reduce sum %0#0 axes [0, 1, 2, 3] : tensor<4x1x2x2xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// A bias that trains needs the scores.
// CHECK-LABEL: epl.model
// CHECK-NOT: nn.attention
// CHECK: epl.gradient @w
epl.model version 1 {
  epl.parameter @w : tensor<4x1x2x2xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<4x1x2x2xf32>
    %w = epl.read @w : tensor<4x1x2x2xf32>
    %0:2 = nn.attention %x, %x, %x scale 1.0 bias %w : (tensor<4x1x2x2xf32>, tensor<4x1x2x2xf32>, tensor<4x1x2x2xf32>, tensor<4x1x2x2xf32>) -> (tensor<4x1x2x2xf32>, tensor<4x1x2xf32>)
    %loss = nn.reduce sum %0#0 axes [0, 1, 2, 3] : tensor<4x1x2x2xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// Summing over the replicas scales the gradient.
// CHECK-LABEL: epl.model
// CHECK: %[[SEED:.*]] = nn.constant dense<2.000000e+00> : tensor<f32>
// CHECK: nn.contract "b,->b" %{{.*}}, %[[SEED]]
epl.model version 1 mesh <data = 2> config {communication.gradients_reduce_method = "sum"} {
  epl.parameter @w : tensor<4xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    %loss = nn.contract "b,b->" %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
