// Reduce-scatters, all-to-alls and uneven parts.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

epl.model version 1 form local mesh <data = 1, split = 2> widths [2] splits [true] {
  epl.function train {
    %x = epl.input "x" : tensor<4xi1>
    // expected-error @+1 {{cannot sum booleans}}
    %0 = epl.reduce_scatter over "split" %x dim 0 : tensor<4xi1> -> tensor<2xi1>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1, split = 2> widths [2] splits [true] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{needs a part of shape [2, 6], not [4, 3]}}
    %0 = epl.reduce_scatter over "split" %x dim 0 : tensor<4x6xf32> -> tensor<4x3xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1, split = 2> widths [2] splits [true] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{cannot divide dimension 2 of 'tensor<4x6xf32>', in 1 groups, among 2 devices}}
    %0 = epl.reduce_scatter over "split" %x dim 2 : tensor<4x6xf32> -> tensor<4x3xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1, split = 2> widths [2] splits [true] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{cannot divide dimension 1 of 'tensor<4x6xf32>', in 2 groups, among 2 devices}}
    %0 = epl.reduce_scatter over "split" %x dim 1 groups 2 : tensor<4x6xf32> -> tensor<4x3xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1, split = 2> widths [2] splits [true] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{runs over "other", which is no axis}}
    %0 = epl.reduce_scatter over "other" %x dim 0 : tensor<4x6xf32> -> tensor<2x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// The stage's own width counts, not the widest.
epl.model version 1 form local mesh <split = 4> widths [3, 4] splits [true, true] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{cannot divide dimension 0 of 'tensor<4x6xf32>', in 1 groups, among 3 devices}}
    %0 = epl.reduce_scatter over "split" %x dim 0 : tensor<4x6xf32> -> tensor<1x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1, split = 2> widths [2] splits [true] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{needs two different dimensions}}
    %0 = epl.all_to_all over "split" %x dim 1 groups 1 to 1 groups 1 : tensor<4x6xf32> -> tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1, split = 2> widths [2] splits [true] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{cannot divide dimension 1 of 'tensor<4x6xf32>', in 2 groups, among 2 devices}}
    %0 = epl.all_to_all over "split" %x dim 0 groups 1 to 1 groups 2 : tensor<4x6xf32> -> tensor<8x3xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1, split = 2> widths [2] splits [true] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{cannot divide dimension 0 of 'tensor<7x3xf32>', in 1 groups, among 2 devices}}
    %0 = epl.all_to_all over "split" %x dim 0 groups 1 to 1 groups 1 : tensor<4x6xf32> -> tensor<7x3xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1, split = 2> widths [2] splits [true] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{needs a part of shape [4, 3], not [2, 6]}}
    %0 = epl.all_to_all over "split" %x dim 0 groups 1 to 1 groups 1 : tensor<4x6xf32> -> tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// Only a single group along the split axis may be uneven.
epl.model version 1 form global mesh <split = 2> widths [2] splits [true] {
  epl.function train {
    // expected-error @+1 {{cannot divide 'tensor<6xf32>' as}}
    %x = epl.input "x" {epl.layouts = [#epl.layout<split: split(0, 2)>]} : tensor<6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form global mesh <micro = 4> {
  epl.function train {
    // expected-error @+1 {{cannot divide 'tensor<6xf32>' as}}
    %x = epl.input "x" {epl.layouts = [#epl.layout<micro: split(0)>]} : tensor<6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
