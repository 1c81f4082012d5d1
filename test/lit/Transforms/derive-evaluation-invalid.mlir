// A loss must depend on the data.
// RUN: epl-opt %s --epl-derive-evaluation --split-input-file --verify-diagnostics -o /dev/null

epl.model version 1 {
  epl.parameter @w : tensor<4xf32>

  // expected-error @+1 {{the loss depends on no input}}
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    %loss = nn.contract "b,b->" %w, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
