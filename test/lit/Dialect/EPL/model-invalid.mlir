// A model and its parameters.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

// The version is checked before a body that could not be read.
// expected-error @+1 {{this model has format version 2, and this EPL reads up to 1; use a newer EPL}}
epl.model version 2 {
  epl.novelty
}

// -----

// expected-error @+1 {{has the unknown format version 0}}
epl.model version 0 {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{needs a clip_norm above 0}}
epl.model version 1 clip_norm 0.0 {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{in local form needs a mesh}}
epl.model version 1 form local {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{needs an 'epl.function train'}}
epl.model version 1 {
  epl.parameter @w : tensor<2xf32>
}

// -----

epl.model version 1 {
  // expected-error @+1 {{must stand in an epl.function}}
  %0 = nn.constant dense<1.0> : tensor<f32>
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  // expected-error @+1 {{is the model's second 'train'}}
  epl.function train {
    %0 = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<2xf32>
  // expected-error @+1 {{uses the name 'w' again}}
  epl.parameter @v : tensor<2xf32> aliases ["w"]
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  // expected-error @+1 {{needs a name that is UTF-8, not empty and not '__metadata__'}}
  epl.parameter @__metadata__ : tensor<2xf32>
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  // expected-error @+1 {{needs a name that is UTF-8}}
  epl.parameter @w : tensor<2xf32> aliases ["\FF"]
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  // expected-error @+1 {{needs floats for a random initialiser}}
  epl.parameter @w : tensor<2xi64> init uniform(0.0, 1.0)
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    // expected-error @+1 {{has a batch of 3, but 'x' has one of 4}}
    %y = epl.input "y" : tensor<3xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<2xf32>
  epl.function train {
    // expected-error @+1 {{names @v, which is no parameter}}
    %w = epl.read @v : tensor<2xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<2xf32>
  epl.function train {
    // expected-error @+1 {{takes @w as 'tensor<3xf32>', but it is 'tensor<2xf32>'}}
    %w = epl.read @w : tensor<3xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<2xf32>
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    // expected-error @+1 {{takes @w as 'tensor<f32>'}}
    epl.write @w, %loss : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<2xf32>
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    // expected-error @+1 {{names @v, which is no parameter}}
    %0 = epl.gradient @v, %loss : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
