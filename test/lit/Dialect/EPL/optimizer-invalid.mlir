// An optimizer's settings and group.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

epl.model version 1 {
  // expected-error @+1 {{sgd has no setting 'momentun'; did you mean 'momentum'?}}
  epl.optimizer sgd {momentun = 0.9}
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  // expected-error @+1 {{needs true or false for 'amsgrad', not 1}}
  epl.optimizer adam {amsgrad = 1}
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  // expected-error @+1 {{needs a number from 0.0 up for 'lr', not 1}}
  epl.optimizer sgd {lr = 1}
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  // expected-error @+1 {{needs a number from 0.0 up for 'eps'}}
  epl.optimizer rmsprop {eps = -1.0}
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  // expected-error @+1 {{needs a number from 0.0 to below 1.0 for 'beta2'}}
  epl.optimizer adamw {beta2 = 1.0}
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  // expected-error @+1 {{needs a momentum and no dampening for 'nesterov'}}
  epl.optimizer sgd {nesterov = true}
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  // expected-error @+1 {{lists @w, which is no f32 weight}}
  epl.optimizer sgd {} for [@w]
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<2xi64>
  // expected-error @+1 {{lists @w, which is no f32 weight}}
  epl.optimizer sgd {} for [@w]
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<2xf32> role constant
  // expected-error @+1 {{lists @w, which is no f32 weight}}
  epl.optimizer sgd {} for [@w]
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
