// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

func.func @f(%m: tensor<8x8xbf16>, %v: tensor<4xbf16>, %x: tensor<2x3x4xf32>, %i: tensor<2x2xi32>) {
  // expected-error @+1 {{needs a bias like the result's last dimension}}
  %0 = fused.matmul "bi,io->bo" %m, %m bias %v epilogue none : (tensor<8x8xbf16>, tensor<8x8xbf16>, tensor<4xbf16>) -> tensor<8x8xbf16>
  return
}

// -----

func.func @f(%m: tensor<8x8xbf16>, %v: tensor<4xbf16>, %x: tensor<2x3x4xf32>, %i: tensor<2x2xi32>) {
  // expected-error @+1 {{needs a preactivation like the result}}
  %0 = fused.matmul "bi,io->bo" %m, %m epilogue gelu_grad : (tensor<8x8xbf16>, tensor<8x8xbf16>) -> tensor<8x8xbf16>
  return
}

// -----

func.func @f(%m: tensor<8x8xbf16>, %v: tensor<4xbf16>, %x: tensor<2x3x4xf32>, %i: tensor<2x2xi32>) {
  // expected-error @+1 {{has a second result, like the first, only for gelu}}
  %0:2 = fused.matmul "bi,io->bo" %m, %m epilogue relu : (tensor<8x8xbf16>, tensor<8x8xbf16>) -> (tensor<8x8xbf16>, tensor<8x8xbf16>)
  return
}

// -----

func.func @f(%m: tensor<8x8xbf16>, %v: tensor<4xbf16>, %x: tensor<2x3x4xf32>, %i: tensor<2x2xi32>) {
  // expected-error @+1 {{needs an order of the input's dimensions}}
  %0 = fused.column_sums %x order [0, 1, 1] chunk 4 : (tensor<2x3x4xf32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%m: tensor<8x8xbf16>, %v: tensor<4xbf16>, %x: tensor<2x3x4xf32>, %i: tensor<2x2xi32>) {
  // expected-error @+1 {{needs a result with a row for each chunk}}
  %0 = fused.column_sums %x order [0, 1, 2] chunk 4 : (tensor<2x3x4xf32>) -> tensor<1x4xf32>
  return
}

// -----

func.func @f(%m: tensor<8x8xbf16>, %v: tensor<4xbf16>, %x: tensor<2x3x4xf32>, %i: tensor<2x2xi32>) {
  // expected-error @+1 {{needs rows like the table's, each with an index}}
  %0 = fused.scatter_rows(%x) at(%i) : (tensor<2x3x4xf32>, tensor<2x2xi32>) -> tensor<9x4xf32>
  return
}
