// Layouts need a mesh.
// RUN: epl-opt %s --epl-propagate-layouts --split-input-file --verify-diagnostics -o /dev/null

// expected-error @+1 {{the model has no mesh; run --epl-configure first}}
epl.model version 1 {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
