// RUN: epl-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{puts 'auc' into the unknown collection "median"}}
epl.model version 1 attributes {epl.collections = {auc = "median"}} {
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %0 = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
    epl.output "auc" %x : tensor<4xf32>
  }
}

// -----

// expected-error @below {{and an output 'auc.labels' of the same shape}}
epl.model version 1 attributes {epl.collections = {auc = "auc", auc.labels = "labels"}} {
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %0 = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
    epl.output "auc" %x : tensor<4xf32>
  }
}

// -----

// A step appears twice.
epl.model version 1 {
  epl.parameter @w : tensor<f32>
  // expected-error @below {{needs a schedule of `steps` that ascend from 1}}
  epl.optimizer sgd {lr = 0.1} {epl.schedule = {steps = array<i64: 1, 1>, factors = array<f64: 0.0, 1.0>}}
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %0 = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
    epl.output "auc" %x : tensor<4xf32>
  }
}
