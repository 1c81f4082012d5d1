// Models that cannot be trained.
// RUN: epl-opt %s --epl-differentiate --split-input-file --verify-diagnostics -o /dev/null

// expected-error @+1 {{the model has no epl.optimizer}}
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

epl.model version 1 {
  epl.parameter @w : tensor<4xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    // expected-error @+1 {{run --epl-configure on scopes first}}
    epl.replicate(1) {
    }
    %loss = nn.contract "b,b->" %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<4xf32>
  epl.optimizer sgd {}
  // expected-error @+1 {{the weight 'w' is in more than one parameter group}}
  epl.optimizer adam {} for [@w]
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    %loss = nn.contract "b,b->" %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<4xf32>
  epl.optimizer sgd {} for [@w]
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    // expected-error @+1 {{the model writes 'w', which an optimizer also trains}}
    epl.write @w, %x : tensor<4xf32>
    %loss = nn.contract "b,b->" %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<4xf32>
  epl.optimizer sgd {}
  // expected-error @+1 {{the loss depends on no weight that an optimizer trains}}
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    %0 = nn.detach %w : tensor<4xf32>
    %loss = nn.contract "b,b->" %x, %0 : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<4xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    // expected-error @+1 {{the loss depends on a further result of nn.norm, which has no gradient; pass it through nn.detach}}
    %0, %loss = nn.norm rms %w axis 0 epsilon 0.1 : tensor<4xf32> -> tensor<4xf32>, tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<4xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    // expected-error @+1 {{the loss depends on epl.gradient, which cannot be differentiated}}
    %0 = epl.gradient @w, %w : tensor<4xf32>
    %loss = nn.contract "b,b->" %x, %0 : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
