// What must be gone before code generation.
// RUN: epl-opt %s --epl-lower-to-exec --split-input-file --verify-diagnostics -o /dev/null

// expected-error @+1 {{the runtime takes meshes with the axes data, split and micro, not 'model'}}
epl.model version 1 form local mesh <data = 2, model = 1> {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1> {
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    // expected-error @+1 {{run --nn-decompose first}}
    %0 = nn.gelu %x : tensor<4xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1> {
  epl.function train {
    // expected-error @+1 {{epl.replicate cannot stand in a model in local form}}
    epl.replicate(1) {
    }
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
