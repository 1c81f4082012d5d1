// Stages that the runtime could not follow.
// RUN: epl-opt %s --split-input-file --epl-lower-to-exec --verify-diagnostics -o /dev/null

// expected-error @+1 {{a mesh with a split axis needs 'widths'}}
epl.model version 1 form local mesh <data = 1, split = 2> {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.parameter @w : tensor<4xf32> stage 1
  epl.function train {
    // expected-error @+1 {{@w lies in another stage}}
    %w = epl.read @w : tensor<4xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function train stage 1 {
  }
}

// -----

epl.model version 1 form local mesh <data = 1> {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{epl.accumulate cannot work on micro-batches here}}
    %0 = epl.accumulate sum %x : tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1, micro = 2> {
  epl.function train {
    epl.section prologue
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{epl.all_gather cannot work on micro-batches here}}
    %0 = epl.all_gather over "micro" %x dim 0 : tensor<4x6xf32> -> tensor<8x6xf32>
    epl.section forward
    epl.section backward
    epl.section update
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
