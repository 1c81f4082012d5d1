// Functions, and the values that enter and leave them.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

epl.model version 1 {
  epl.function train {
    // expected-error @+1 {{needs the batch as its first dimension}}
    %x = epl.input "x" : tensor<f32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    // expected-error @+1 {{needs a name that is UTF-8, not empty}}
    %x = epl.input "" : tensor<2xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    %x = epl.input "x" : tensor<2xf32>
    // expected-error @+1 {{repeats the input 'x'}}
    %y = epl.input "x" : tensor<2xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    // expected-error @+1 {{needs a name that is UTF-8, not empty}}
    epl.output "" %loss : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
    // expected-error @+1 {{repeats the output 'loss'}}
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    %loss = epl.input "x" : tensor<2xf32>
    // expected-error @+1 {{needs a loss of type tensor<f32>, not 'tensor<2xf32>'}}
    epl.output "loss" %loss : tensor<2xf32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  // expected-error @+1 {{needs an output named "loss"}}
  epl.function evaluate {
    %x = epl.input "x" : tensor<2xf32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    // expected-error @+1 {{cannot stand in an epl.function, which takes the nn and epl dialects}}
    %0 = arith.constant 1 : i32
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<2xf32>
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function predict {
    %x = epl.input "x" : tensor<2xf32>
    // expected-error @+1 {{may stand in the training function only}}
    epl.write @w, %x : tensor<2xf32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<2xf32>
  epl.function train {
    %x = epl.input "x" : tensor<2xf32>
    epl.write @w, %x : tensor<2xf32>
    // expected-error @+1 {{writes @w a second time}}
    epl.write @w, %x : tensor<2xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    // expected-error @+1 {{gives i64 for step}}
    %0 = epl.run_value step : tensor<f32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    // expected-error @+1 {{gives f32 for learning_rate}}
    %0 = epl.run_value learning_rate : tensor<i64>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.optimizer sgd {}
  epl.function train {
    // expected-error @+1 {{needs an index below 1}}
    %0 = epl.run_value learning_rate index 1 : tensor<f32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    // expected-error @+1 {{needs an index below 0}}
    %0 = epl.run_value rank : tensor<i64>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
