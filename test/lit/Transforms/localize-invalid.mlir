// Local shapes need the earlier passes.
// RUN: epl-opt %s --epl-localize --split-input-file --verify-diagnostics -o /dev/null

// expected-error @+1 {{epl-localize takes a model in global form, but this one is in source form; run epl-opt --parallelize on it first}}
epl.model version 1 {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{run --epl-configure first}}
epl.model version 1 form global {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form global mesh <data = 2> {
  epl.function train {
    // expected-error @+1 {{run --epl-propagate-layouts first}}
    %x = epl.input "x" : tensor<4xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form global mesh <data = 2> {
  epl.function train {
    %x = epl.input "x" {epl.layouts = [#epl.layout<data: split(0)>]} : tensor<4xf32>
    // expected-error @+1 {{run --epl-insert-collectives first}}
    %0 = nn.neg %x {epl.needs = [#epl.layout<data: split(0)>]} : tensor<4xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{the model has layouts along several axes; localise each before propagating the next}}
epl.model version 1 form global mesh <data = 2, micro = 2> {
  epl.function train {
    %x = epl.input "x" {epl.layouts = [#epl.layout<data: split(0), micro: split(1)>]} : tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
