// Outlining needs transfers, and happens once.
// RUN: epl-opt %s --split-input-file --epl-outline-stages --verify-diagnostics -o /dev/null

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{the stages are already outlined}}
    epl.send %x to 1 tag 0 : tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{run --epl-insert-transfers first}}
    %0 = nn.neg %x {epl.place = #epl.place<chunk = 1>} : tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
