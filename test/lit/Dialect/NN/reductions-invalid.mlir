// Reductions, and the composites that contain one.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

func.func @f(%a: tensor<2xi64>) {
  // expected-error @+1 {{takes the mean of floats only; cast the input first}}
  %0 = nn.reduce mean %a axes [0] : tensor<2xi64> -> tensor<i64>
  return
}

// -----

func.func @f(%a: tensor<2x2xf32>) {
  // expected-error @+1 {{needs each axis once and in order}}
  %0 = nn.reduce sum %a axes [0, 0] : tensor<2x2xf32> -> tensor<f32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{result must have shape [2], but has [2, 1]}}
  %0 = nn.reduce sum %a axes [1] : tensor<2x3xf32> -> tensor<2x1xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{axis 2 is outside a tensor of rank 2}}
  %0 = nn.argmax %a axis 2 : tensor<2x3xf32> -> tensor<2xi64>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @+1 {{axis 1 is outside a tensor of rank 1}}
  %0 = nn.scan %a axis 1 : tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @+1 {{axis -1 is outside a tensor of rank 1}}
  %0 = nn.softmax %a axis -1 : tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<f32>) {
  // expected-error @+1 {{axis 0 is outside a tensor of rank 0}}
  %0 = nn.log_softmax %a axis 0 : tensor<f32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{axis 2 is outside a tensor of rank 2}}
  %0:2 = nn.norm layer %a axis 2 epsilon 0.1 : tensor<2x3xf32> -> tensor<2x3xf32>, tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{needs an epsilon that is finite and not negative}}
  %0:2 = nn.norm layer %a axis 1 epsilon -0.1 : tensor<2x3xf32> -> tensor<2x3xf32>, tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{scale must have shape [2], but has [3]}}
  %0:2 = nn.norm rms %a axis 1 epsilon 0.1 : tensor<2x3xf32> -> tensor<2x3xf32>, tensor<3xf32>
  return
}

// -----

func.func @f(%a: tensor<f32>, %b: tensor<i64>) {
  // expected-error @+1 {{needs logits with an axis of classes}}
  %0:2 = nn.cross_entropy %a, %b : tensor<f32>, tensor<i64> -> tensor<f32>
  return
}

// -----

func.func @f(%a: tensor<2x5xf32>, %b: tensor<3xi64>) {
  // expected-error @+1 {{labels must have shape [2], but has [3]}}
  %0:2 = nn.cross_entropy %a, %b : tensor<2x5xf32>, tensor<3xi64> -> tensor<3xf32>
  return
}
