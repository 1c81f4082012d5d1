// Operations that move elements.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

func.func @f(%a: tensor<2xf32>) {
  // expected-error @+1 {{dimension 2 is outside a tensor of rank 2}}
  %0 = nn.broadcast %a dims [2] : tensor<2xf32> -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%a: tensor<2x2xf32>) {
  // expected-error @+1 {{needs each dimension once and in order, but has 1, 0}}
  %0 = nn.broadcast %a dims [1, 0] : tensor<2x2xf32> -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%a: tensor<1xf32>) {
  // expected-error @+1 {{input must have shape [2], but has [1]}}
  %0 = nn.broadcast %a dims [0] : tensor<1xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot turn 6 elements into 7}}
  %0 = nn.reshape %a : tensor<2x3xf32> -> tensor<7xf32>
  return
}

// -----

func.func @f(%a: tensor<6xf32>) {
  // expected-error @+1 {{requires the same element type}}
  %0 = nn.reshape %a : tensor<6xf32> -> tensor<6xi64>
  return
}

// -----

func.func @f(%a: tensor<2x2xf32>) {
  // expected-error @+1 {{needs a permutation of the input's 2 dimensions, not [0, 0]}}
  %0 = nn.transpose %a [0, 0] : tensor<2x2xf32> -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{result must have shape [3, 2], but has [2, 3]}}
  %0 = nn.transpose %a [1, 0] : tensor<2x3xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-error @+1 {{must keep the input's rank}}
  %0 = nn.slice %a starts [0] steps [1] : tensor<4xf32> -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-error @+1 {{needs entries from 0 to 2^48 in 'starts', not -1}}
  %0 = nn.slice %a starts [-1] steps [1] : tensor<4xf32> -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-error @+1 {{needs entries from 1 to 2^48 in 'steps', not 0}}
  %0 = nn.slice %a starts [0] steps [0] : tensor<4xf32> -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-error @+1 {{reaches beyond the 4 elements of dimension 0}}
  %0 = nn.slice %a starts [1] steps [3] : tensor<4xf32> -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<1xf32>) {
  // expected-error @+1 {{reaches beyond the 4 elements of dimension 0}}
  %0 = nn.pad %a starts [4] steps [1] : tensor<1xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{axis 1 is outside a tensor of rank 1}}
  %0 = nn.concat %a, %b axis 1 : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x4xf32>) {
  // expected-error @+1 {{input must have shape [2, 3], but has [2, 4]}}
  %0 = nn.concat %a, %b axis 0 : (tensor<2x3xf32>, tensor<2x4xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{result must have shape [4], but has [5]}}
  %0 = nn.concat %a, %b axis 0 : (tensor<2xf32>, tensor<2xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @f(%a: tensor<5x3xf32>, %b: tensor<2xi64>) {
  // expected-error @+1 {{axis -1 is outside a tensor of rank 2}}
  %0 = nn.gather %a[%b] axis -1 : (tensor<5x3xf32>, tensor<2xi64>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%a: tensor<5x3xf32>, %b: tensor<2xi64>) {
  // expected-error @+1 {{needs the table and the indices to share 1 batch dimensions}}
  %0 = nn.gather %a[%b] axis 1 batch 1 : (tensor<5x3xf32>, tensor<2xi64>) -> tensor<5xf32>
  return
}

// -----

func.func @f(%a: tensor<5x3xf32>, %b: tensor<2xi64>) {
  // expected-error @+1 {{result must have shape [2, 3], but has [3, 2]}}
  %0 = nn.gather %a[%b] axis 0 : (tensor<5x3xf32>, tensor<2xi64>) -> tensor<3x2xf32>
  return
}

// -----

func.func @f(%a: tensor<3x3xf32>, %b: tensor<2xi64>) {
  // expected-error @+1 {{input must have shape [2, 3], but has [3, 3]}}
  %0 = nn.scatter_add %a[%b] axis 0 : (tensor<3x3xf32>, tensor<2xi64>) -> tensor<5x3xf32>
  return
}
