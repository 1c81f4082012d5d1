// RUN: epl-opt %s --split-input-file --verify-diagnostics --epl-differentiate | FileCheck %s

// One hook changes the gradient, and one the updated weight.
// CHECK-LABEL: epl.function train
// CHECK-NOT: nn.hook
// CHECK: %[[HOOKED:.*]] = nn.tanh
// CHECK: epl.gradient @w, %[[HOOKED]]
// CHECK: %[[UPDATED:.*]] = nn.sub
// CHECK: %[[FINAL:.*]] = nn.abs %[[UPDATED]]
// CHECK: epl.write @w, %[[FINAL]]
// CHECK-NOT: nn.hook
epl.model version 1 {
  epl.parameter @w : tensor<2xf32>
  epl.optimizer sgd {lr = 0.1}
  epl.function train {
    %x = epl.input "x" : tensor<2xf32>
    %w = epl.read @w : tensor<2xf32>
    %loss = nn.contract "i,i->" %x, %w : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
    %0 = nn.detach %w {nn.hook = "gradient", nn.hook_target = @w} : tensor<2xf32>
    %1 = nn.tanh %0 : tensor<2xf32>
    epl.output "hook" %1 {nn.hook = "gradient", nn.hook_target = @w} : tensor<2xf32>
    %2 = nn.detach %w {nn.hook = "after", nn.hook_target = @w} : tensor<2xf32>
    %3 = nn.abs %2 : tensor<2xf32>
    epl.write @w, %3 {nn.hook = "after", nn.hook_target = @w} : tensor<2xf32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<2xf32>
  epl.optimizer sgd {lr = 0.1}
  epl.function train {
    %x = epl.input "x" : tensor<2xf32>
    %w = epl.read @w : tensor<2xf32>
    %loss = nn.contract "i,i->" %x, %w : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
    // expected-error @+1 {{cannot be an end of the hook "later"}}
    epl.output "hook" %w {nn.hook = "later", nn.hook_target = @w} : tensor<2xf32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<2xf32>
  epl.optimizer sgd {lr = 0.1}
  epl.function train {
    %x = epl.input "x" : tensor<2xf32>
    %w = epl.read @w : tensor<2xf32>
    %loss = nn.contract "i,i->" %x, %w : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
    %0 = nn.detach %w {nn.hook = "gradient", nn.hook_target = @w} : tensor<2xf32>
    // expected-error @+1 {{only a hook's result may depend on a hook's stand-in}}
    epl.output "seen" %0 : tensor<2xf32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<2xf32>
  epl.optimizer sgd {lr = 0.1}
  epl.function train {
    %x = epl.input "x" : tensor<2xf32>
    %w = epl.read @w : tensor<2xf32>
    %loss = nn.contract "i,i->" %x, %w : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
    // expected-error @+1 {{a hook needs this value before the step has computed it}}
    %0 = nn.detach %w {nn.hook = "after", nn.hook_target = @w} : tensor<2xf32>
    epl.output "hook" %0 {nn.hook = "gradient", nn.hook_target = @w} : tensor<2xf32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<2xf32>
  // expected-error @+1 {{nn.momentum must be a vector of f32}}
  epl.optimizer sgd {lr = 0.1} {nn.momentum = 0.9}
  epl.function train {
    %x = epl.input "x" : tensor<2xf32>
    %w = epl.read @w : tensor<2xf32>
    %loss = nn.contract "i,i->" %x, %w : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
