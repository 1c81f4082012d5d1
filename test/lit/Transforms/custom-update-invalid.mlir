// RUN: epl-opt %s --epl-differentiate --split-input-file --verify-diagnostics -o /dev/null

epl.model version 1 {
  epl.parameter @w : tensor<4xf32> init constant(1.0)
  // expected-error @+1 {{is custom, but the model has no epl.update}}
  epl.optimizer custom {}
  epl.function train {
    %x = epl.input "x" : tensor<2x4xf32>
    %w = epl.read @w : tensor<4xf32>
    %y = nn.contract "bi,i->b" %x, %w : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2xf32>
    %loss = nn.reduce mean %y axes [0] : tensor<2xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<4xf32> init constant(1.0)
  epl.optimizer custom {}
  epl.update {
    // expected-error @+1 {{cannot stand in an epl.update}}
    %rows = epl.run_value valid_rows : tensor<i64>
  }
  epl.function train {
    %x = epl.input "x" : tensor<2x4xf32>
    %w = epl.read @w : tensor<4xf32>
    %y = nn.contract "bi,i->b" %x, %w : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2xf32>
    %loss = nn.reduce mean %y axes [0] : tensor<2xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<4xf32> init constant(1.0)
  epl.optimizer custom {}
  epl.update {
    %g = epl.read_gradient @w : tensor<4xf32>
    epl.write @w, %g : tensor<4xf32>
    // expected-error @+1 {{writes @w a second time}}
    epl.write @w, %g : tensor<4xf32>
  }
  epl.function train {
    %x = epl.input "x" : tensor<2x4xf32>
    %w = epl.read @w : tensor<4xf32>
    %y = nn.contract "bi,i->b" %x, %w : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2xf32>
    %loss = nn.reduce mean %y axes [0] : tensor<2xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<4xf32> init constant(1.0)
  epl.optimizer custom {}
  epl.update {
    %g = epl.read_gradient @w : tensor<4xf32>
  }
  // expected-error @+1 {{is the model's second}}
  epl.update {
    %g = epl.read_gradient @w : tensor<4xf32>
  }
  epl.function train {
    %x = epl.input "x" : tensor<2x4xf32>
    %w = epl.read @w : tensor<4xf32>
    %y = nn.contract "bi,i->b" %x, %w : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2xf32>
    %loss = nn.reduce mean %y axes [0] : tensor<2xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<4xf32> init constant(1.0)
  epl.optimizer sgd {} for [@w]
  epl.update {
    %g = epl.read_gradient @w : tensor<4xf32>
    // expected-error @+1 {{the update writes 'w', which is neither optimizer state nor in a custom group}}
    epl.write @w, %g : tensor<4xf32>
  }
  epl.function train {
    %x = epl.input "x" : tensor<2x4xf32>
    %w = epl.read @w : tensor<4xf32>
    %y = nn.contract "bi,i->b" %x, %w : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2xf32>
    %loss = nn.reduce mean %y axes [0] : tensor<2xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<4xf32> init constant(1.0)
  epl.parameter @last : tensor<4xf32> role optimizer init constant(0.0)
  epl.optimizer custom {}
  epl.update {
    %g = epl.read_gradient @w : tensor<4xf32>
    // expected-error @+1 {{the update writes 'last', which the training function also writes}}
    epl.write @last, %g : tensor<4xf32>
  }
  epl.function train {
    %x = epl.input "x" : tensor<2x4xf32>
    %w = epl.read @w : tensor<4xf32>
    %y = nn.contract "bi,i->b" %x, %w : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2xf32>
    %loss = nn.reduce mean %y axes [0] : tensor<2xf32> -> tensor<f32>
    epl.write @last, %w : tensor<4xf32>
    epl.output "loss" %loss : tensor<f32>
  }
}
