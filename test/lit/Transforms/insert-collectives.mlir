// Collectives mend each mismatch of layouts, once.
// RUN: epl-opt %s --split-input-file --epl-propagate-layouts --epl-insert-collectives --verify-diagnostics | FileCheck %s --implicit-check-not=epl.needs --implicit-check-not=epl.all_ --implicit-check-not=epl.shard

// A mean over the unmasked tokens divides by the count of all devices.
// CHECK-LABEL: epl.model
// CHECK: %[[TOTAL:.*]] = nn.contract
// CHECK: %[[LOSSES:.*]] = epl.all_reduce sum over "data" %[[TOTAL]]
// CHECK: %[[COUNT:.*]] = nn.reduce sum
// CHECK: %[[TOKENS:.*]] = epl.all_reduce sum over "data" %[[COUNT]]
// CHECK: %[[LOSS:.*]] = nn.div %[[LOSSES]], %[[TOKENS]]
// CHECK: epl.output "loss" %[[LOSS]]
epl.model version 1 form global mesh <data = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<4x3xf32>
    %mask = epl.input "mask" : tensor<4x3xf32>
    %0 = nn.contract "bt,bt->" %x, %mask : (tensor<4x3xf32>, tensor<4x3xf32>) -> tensor<f32>
    %1 = nn.reduce sum %mask axes [0, 1] : tensor<4x3xf32> -> tensor<f32>
    %loss = nn.div %0, %1 : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// Partial sums are added before they travel.
// CHECK-LABEL: epl.model
// CHECK: %[[BOTH:.*]] = nn.add
// CHECK: epl.all_reduce sum over "data" %[[BOTH]]
epl.model version 1 form global mesh <data = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %0 = nn.reduce sum %x axes [0] : tensor<4xf32> -> tensor<f32>
    %1 = nn.contract "b,b->" %x, %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    %loss = nn.add %0, %1 : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// A batch merged behind another dimension needs no gather.
// CHECK-LABEL: epl.model
// CHECK: %[[MOST:.*]] = nn.reduce max
// CHECK: epl.all_reduce max over "data" %[[MOST]]
epl.model version 1 form global mesh <data = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<4x3xf32>
    %0 = nn.transpose %x [1, 0] : tensor<4x3xf32> -> tensor<3x4xf32>
    %1 = nn.reshape %0 : tensor<3x4xf32> -> tensor<12xf32>
    %2 = nn.tanh %1 : tensor<12xf32>
    %loss = nn.reduce max %2 axes [0] : tensor<12xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// Two users of the whole batch share a gather, and a shard leads back.
// CHECK-LABEL: epl.model
// CHECK: %[[X:.*]] = epl.input
// CHECK: %[[WHOLE:.*]] = epl.all_gather over "data" %[[X]] dim 0
// CHECK: %[[SOFT:.*]] = nn.softmax %[[WHOLE]]
// CHECK: nn.scan %[[WHOLE]]
// CHECK: %[[OWN:.*]] = epl.shard over "data" %[[SOFT]] dim 0
// CHECK: nn.mul %[[OWN]], %[[X]]
epl.model version 1 form global mesh <data = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %0 = nn.softmax %x axis 0 : tensor<4xf32>
    %1 = nn.scan %x axis 0 : tensor<4xf32>
    %2 = nn.mul %0, %x : tensor<4xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// A large gather is pointed out.
// CHECK-LABEL: epl.model
// CHECK: epl.all_gather
epl.model version 1 form global mesh <data = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<4x65536xf32>
    // expected-remark @+1 {{nn.softmax needs all of a divided tensor, so each step gathers its 1048576 bytes}}
    %0 = nn.softmax %x axis 0 : tensor<4x65536xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
