// Contractions, convolutions and pooling.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

func.func @f(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{needs an equation such as "ik,kj->ij", not "i,i"}}
  %0 = nn.contract "i,i" %a, %b : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{has the letters "ij" for a tensor of rank 1}}
  %0 = nn.contract "ij,j->i" %a, %b : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2x2xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{repeats 'i' in "ii"}}
  %0 = nn.contract "ii,i->i" %a, %b : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<4x5xf32>) {
  // expected-error @+1 {{gives 'k' the sizes 3 and 4}}
  %0 = nn.contract "ik,kj->ij" %a, %b : (tensor<2x3xf32>, tensor<4x5xf32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{has 'k' in one tensor only; use nn.reduce or nn.broadcast}}
  %0 = nn.contract "ik,i->i" %a, %b : (tensor<2x3xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>) {
  // expected-error @+1 {{needs an image of rank 3 to 5, not 2}}
  %0 = nn.conv %a, %b strides [1] dilations [1] low [0] high [0] : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%a: tensor<1x2x5xf32>, %b: tensor<2x2xf32>) {
  // expected-error @+1 {{needs a filter of the image's rank}}
  %0 = nn.conv %a, %b strides [1] dilations [1] low [0] high [0] : (tensor<1x2x5xf32>, tensor<2x2xf32>) -> tensor<1x2x5xf32>
  return
}

// -----

func.func @f(%a: tensor<1x4x5xf32>, %b: tensor<6x4x3xf32>) {
  // expected-error @+1 {{cannot apply 6 filters of 4 channels to 4 channels in 2 groups}}
  %0 = nn.conv %a, %b strides [1] dilations [1] low [0] high [0] groups 2 : (tensor<1x4x5xf32>, tensor<6x4x3xf32>) -> tensor<1x6x3xf32>
  return
}

// -----

func.func @f(%a: tensor<1x1x5xf32>, %b: tensor<1x1x3xf32>) {
  // expected-error @+1 {{needs 1 entries in 'strides', but has 2}}
  %0 = nn.conv %a, %b strides [1, 1] dilations [1] low [0] high [0] : (tensor<1x1x5xf32>, tensor<1x1x3xf32>) -> tensor<1x1x3xf32>
  return
}

// -----

func.func @f(%a: tensor<1x1x5xf32>, %b: tensor<1x1x3xf32>) {
  // expected-error @+1 {{in 'dilations', not 0}}
  %0 = nn.conv %a, %b strides [1] dilations [0] low [0] high [0] : (tensor<1x1x5xf32>, tensor<1x1x3xf32>) -> tensor<1x1x3xf32>
  return
}

// -----

func.func @f(%a: tensor<1x1x5xf32>, %b: tensor<1x1x3xf32>) {
  // expected-error @+1 {{in 'low', not -1}}
  %0 = nn.conv %a, %b strides [1] dilations [1] low [-1] high [0] : (tensor<1x1x5xf32>, tensor<1x1x3xf32>) -> tensor<1x1x2xf32>
  return
}

// -----

func.func @f(%a: tensor<1x1x5xf32>, %b: tensor<1x1x3xf32>) {
  // expected-error @+1 {{in 'high', not -1}}
  %0 = nn.conv %a, %b strides [1] dilations [1] low [0] high [-1] : (tensor<1x1x5xf32>, tensor<1x1x3xf32>) -> tensor<1x1x2xf32>
  return
}

// -----

func.func @f(%a: tensor<1x1x2xf32>, %b: tensor<1x1x3xf32>) {
  // expected-error @+1 {{has a window larger than the padded image in dimension 2}}
  %0 = nn.conv %a, %b strides [1] dilations [1] low [0] high [0] : (tensor<1x1x2xf32>, tensor<1x1x3xf32>) -> tensor<1x1x1xf32>
  return
}

// -----

func.func @f(%a: tensor<1x1x4xf32>, %b: tensor<1x1x3xf32>) {
  // expected-error @+1 {{output image must have shape [1, 1, 3], but has [1, 1, 4]}}
  %0 = nn.conv_input_grad %a, %b strides [1] dilations [1] low [0] high [0] : (tensor<1x1x4xf32>, tensor<1x1x3xf32>) -> tensor<1x1x5xf32>
  return
}

// -----

func.func @f(%a: tensor<1x1x5xf32>, %b: tensor<2x1x3xf32>) {
  // expected-error @+1 {{output image must have shape [1, 1, 3], but has [2, 1, 3]}}
  %0 = nn.conv_filter_grad %a, %b strides [1] dilations [1] low [0] high [0] : (tensor<1x1x5xf32>, tensor<2x1x3xf32>) -> tensor<1x1x3xf32>
  return
}

// -----

func.func @f(%a: tensor<1x1x4xf32>) {
  // expected-error @+1 {{in 'window', not 0}}
  %0 = nn.pool max %a window [0] strides [1] dilations [1] low [0] high [0] : tensor<1x1x4xf32> -> tensor<1x1x4xf32>
  return
}

// -----

func.func @f(%a: tensor<1x1x4xf32>) {
  // expected-error @+1 {{needs less padding than a window on each side}}
  %0 = nn.pool max %a window [2] strides [1] dilations [1] low [2] high [0] : tensor<1x1x4xf32> -> tensor<1x1x5xf32>
  return
}

// -----

func.func @f(%a: tensor<1x1x4xf32>, %b: tensor<1x1x4xf32>) {
  // expected-error @+1 {{output image must have shape [1, 1, 3]}}
  %0 = nn.pool_grad sum %a, %b window [2] strides [1] dilations [1] low [0] high [0] : (tensor<1x1x4xf32>, tensor<1x1x4xf32>) -> tensor<1x1x4xf32>
  return
}
