// Arrangements that cannot be compiled.
// RUN: epl-opt %s --epl-configure --split-input-file --verify-diagnostics -o /dev/null

// expected-error @+1 {{devices=3 does not fit replicate(2); use a multiple of 2}}
epl.model version 1 config {devices = 3} {
  epl.parameter @w : tensor<4xf32>

  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %w = epl.read @w : tensor<4xf32>
    epl.replicate(2) {
    }
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{the training function has no epl.input}}
epl.model version 1 {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 config {devices = 5} {
  epl.function train {
    // expected-error @+1 {{a batch of 12 cannot be divided among 5 devices; a batch of 10 or 15 would do, as would any of devices=1, 2, 3, 4, 6, 12}}
    %x = epl.input "x" : tensor<12xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    // expected-error @+1 {{a batch of 3 cannot be divided among 4 devices; a batch of 4 would do}}
    %x = epl.input "x" : tensor<3xf32>
    epl.replicate(4) {
    }
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{unknown config key 'device'; did you mean 'devices'?}}
epl.model version 1 config {device = 2} {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-warning @+1 {{io.slicing=false changes nothing. Input is always divided}}
epl.model version 1 config {io.slicing = false} {
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{--parallelize takes a model in source form, but this one is in global form; start from the original model}}
epl.model version 1 form global {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

%0 = nn.transpose %0 [1, 0] : tensor<2x2xf32> -> tensor<2x2xf32>
// expected-error @+1 {{the model must be alone in its file}}
epl.model version 1 {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{expected one epl.model, but found 0}}
module {}

// -----

// expected-error @+1 {{expected one epl.model, but found 2}}
module {
  epl.model version 1 {
    epl.function train {
      %loss = nn.constant dense<0.0> : tensor<f32>
      epl.output "loss" %loss : tensor<f32>
    }
  }
  epl.model version 1 {
    epl.function train {
      %loss = nn.constant dense<0.0> : tensor<f32>
      epl.output "loss" %loss : tensor<f32>
    }
  }
}
