// Initialisers, meshes and layouts.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

epl.model version 1 {
  // expected-error @+1 {{unknown initialiser 'xavier'; use constant, uniform or normal}}
  epl.parameter @w : tensor<2xf32> init xavier(1.0)
}

// -----

epl.model version 1 {
  // expected-error @+1 {{an initialiser's numbers must be finite}}
  epl.parameter @w : tensor<2xf32> init constant(0x7FF0000000000000)
}

// -----

epl.model version 1 {
  // expected-error @+1 {{uniform(a, b) needs a <= b}}
  epl.parameter @w : tensor<2xf32> init uniform(1.0, 0.0)
}

// -----

epl.model version 1 {
  // expected-error @+1 {{needs a deviation >= 0}}
  epl.parameter @w : tensor<2xf32> init normal(0.0, -1.0)
}

// -----

// expected-error @+1 {{a mesh axis needs at least one device}}
module attributes {test.value = #epl.mesh<data = 0>} {}

// -----

// expected-error @+1 {{the axis "data" is named twice}}
module attributes {test.value = #epl.mesh<data = 2, data = 2>} {}

// -----

// expected-error @+1 {{expected split, sum, max or min}}
module attributes {test.value = #epl.layout<data: mean>} {}

// -----

// expected-error @+1 {{split(dim, groups) needs dim >= 0 and groups >= 1}}
module attributes {test.value = #epl.layout<data: split(-1)>} {}

// -----

// expected-error @+1 {{split(dim, groups) needs dim >= 0 and groups >= 1}}
module attributes {test.value = #epl.layout<data: split(0, 0)>} {}

// -----

// expected-error @+1 {{the axis "data" is named twice}}
module attributes {test.value = #epl.layout<data: sum, data: max>} {}

// -----

epl.model version 1 {
  epl.function train {
    // expected-error @+1 {{has a layout, but no tensor in a model with a mesh}}
    %x = epl.input "x" {epl.layouts = [#epl.layout<data: sum>]} : tensor<6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 mesh <data = 2> {
  epl.function train {
    // expected-error @+1 {{has a layout along "model", which is no axis of the mesh}}
    %x = epl.input "x" {epl.layouts = [#epl.layout<model: sum>]} : tensor<6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 mesh <data = 2> {
  epl.function train {
    // expected-error @+1 {{cannot divide 'tensor<6xf32>' as}}
    %x = epl.input "x" {epl.layouts = [#epl.layout<data: split(1)>]} : tensor<6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 mesh <data = 2> {
  epl.function train {
    // expected-error @+1 {{cannot divide 'tensor<6xf32>' as}}
    %x = epl.input "x" {epl.layouts = [#epl.layout<data: split(0, 2)>]} : tensor<6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 mesh <data = 2> {
  epl.function train {
    // expected-error @+1 {{has the unknown attribute 'epl.stage'}}
    %x = epl.input "x" {epl.stage = 1} : tensor<6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 mesh <data = 2> {
  epl.function train {
    // expected-error @+1 {{needs 1 layouts in 'epl.layouts'}}
    %x = epl.input "x" {epl.layouts = [1]} : tensor<6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 mesh <data = 2> {
  epl.function train {
    // expected-error @+1 {{needs 0 layouts in 'epl.needs'}}
    %x = epl.input "x" {epl.needs = [#epl.layout<>]} : tensor<6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
