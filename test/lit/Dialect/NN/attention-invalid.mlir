// Attention and its gradient.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

func.func @f(%q: tensor<2x3x4xf32>, %k: tensor<1x2x5x4xf32>, %v: tensor<1x2x5x6xf32>) {
  // expected-error @+1 {{needs a query, key and value of rank 4}}
  %0:2 = nn.attention %q, %k, %v scale 1.0 : (tensor<2x3x4xf32>, tensor<1x2x5x4xf32>, tensor<1x2x5x6xf32>) -> (tensor<1x2x3x6xf32>, tensor<1x2x3xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x2x3x4xf32>, %k: tensor<1x1x5x4xf32>, %v: tensor<1x2x5x6xf32>) {
  // expected-error @+1 {{key must have shape [1, 2, 5, 4], but has [1, 1, 5, 4]}}
  %0:2 = nn.attention %q, %k, %v scale 1.0 : (tensor<1x2x3x4xf32>, tensor<1x1x5x4xf32>, tensor<1x2x5x6xf32>) -> (tensor<1x2x3x6xf32>, tensor<1x2x3xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x2x3x4xf32>, %k: tensor<1x2x5x4xf32>, %v: tensor<1x2x4x6xf32>) {
  // expected-error @+1 {{value must have shape [1, 2, 5, 6]}}
  %0:2 = nn.attention %q, %k, %v scale 1.0 : (tensor<1x2x3x4xf32>, tensor<1x2x5x4xf32>, tensor<1x2x4x6xf32>) -> (tensor<1x2x3x6xf32>, tensor<1x2x3xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x2x3x4xf32>, %k: tensor<1x2x5x4xf32>, %v: tensor<1x2x5x6xf32>) {
  // expected-error @+1 {{result must have shape [1, 2, 3, 6]}}
  %0:2 = nn.attention %q, %k, %v scale 1.0 : (tensor<1x2x3x4xf32>, tensor<1x2x5x4xf32>, tensor<1x2x5x6xf32>) -> (tensor<1x2x3x4xf32>, tensor<1x2x3xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x2x3x4xf32>, %k: tensor<1x2x5x4xf32>, %v: tensor<1x2x5x6xf32>) {
  // expected-error @+1 {{lse must have shape [1, 2, 3]}}
  %0:2 = nn.attention %q, %k, %v scale 1.0 : (tensor<1x2x3x4xf32>, tensor<1x2x5x4xf32>, tensor<1x2x5x6xf32>) -> (tensor<1x2x3x6xf32>, tensor<1x2xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x2x3x4xf32>, %k: tensor<1x2x5x4xf32>, %v: tensor<1x2x5x6xf32>, %b: tensor<3x5xf32>) {
  // expected-error @+1 {{bias must have shape [1, 2, 3, 5]}}
  %0:2 = nn.attention %q, %k, %v scale 1.0 bias %b : (tensor<1x2x3x4xf32>, tensor<1x2x5x4xf32>, tensor<1x2x5x6xf32>, tensor<3x5xf32>) -> (tensor<1x2x3x6xf32>, tensor<1x2x3xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x2x3x4xf32>, %k: tensor<1x2x5x4xf32>, %v: tensor<1x2x5x6xf32>, %r: tensor<i64>, %p: tensor<2xi64>) {
  // expected-error @+1 {{positions must have shape [1, 2]}}
  %0:2 = nn.attention %q, %k, %v scale 1.0 dropout 0.1 (%r, %p) : (tensor<1x2x3x4xf32>, tensor<1x2x5x4xf32>, tensor<1x2x5x6xf32>, tensor<i64>, tensor<2xi64>) -> (tensor<1x2x3x6xf32>, tensor<1x2x3xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x2x3x4xf32>, %k: tensor<1x2x5x4xf32>, %v: tensor<1x2x5x6xf32>) {
  // expected-error @+1 {{needs a finite scale}}
  %0:2 = nn.attention %q, %k, %v scale 0x7FF0000000000000 : (tensor<1x2x3x4xf32>, tensor<1x2x5x4xf32>, tensor<1x2x5x6xf32>) -> (tensor<1x2x3x6xf32>, tensor<1x2x3xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x2x3x4xf32>, %k: tensor<1x2x5x4xf32>, %v: tensor<1x2x5x6xf32>, %r: tensor<i64>, %p: tensor<1x2xi64>) {
  // expected-error @+1 {{needs a dropout rate from 0 to 1, not 2}}
  %0:2 = nn.attention %q, %k, %v scale 1.0 dropout 2.0 (%r, %p) : (tensor<1x2x3x4xf32>, tensor<1x2x5x4xf32>, tensor<1x2x5x6xf32>, tensor<i64>, tensor<1x2xi64>) -> (tensor<1x2x3x6xf32>, tensor<1x2x3xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x2x3x4xf32>, %k: tensor<1x2x5x4xf32>, %v: tensor<1x2x5x6xf32>) {
  // expected-error @+1 {{needs a dropout rate, key and positions together}}
  %0:2 = "nn.attention"(%q, %k, %v) <{scale = 1.0, dropout = 0.1, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0>}> : (tensor<1x2x3x4xf32>, tensor<1x2x5x4xf32>, tensor<1x2x5x6xf32>) -> (tensor<1x2x3x6xf32>, tensor<1x2x3xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x2x3x4xf32>, %k: tensor<1x2x5x4xf32>, %v: tensor<1x2x5x6xf32>, %o: tensor<1x2x3x4xf32>, %l: tensor<1x2x3xf32>, %g: tensor<1x2x3x4xf32>) {
  // expected-error @+1 {{result must have shape [1, 2, 3, 6]}}
  %0:3 = nn.attention_grad %q, %k, %v, %o, %l, %g scale 1.0 : (tensor<1x2x3x4xf32>, tensor<1x2x5x4xf32>, tensor<1x2x5x6xf32>, tensor<1x2x3x4xf32>, tensor<1x2x3xf32>, tensor<1x2x3x4xf32>) -> (tensor<1x2x3x4xf32>, tensor<1x2x5x4xf32>, tensor<1x2x5x6xf32>)
  return
}

// -----

!q = tensor<1x3x2x4xf32>
!k = tensor<1x2x5x4xf32>
func.func @f(%q: !q, %k: !k) {
  // expected-error @+1 {{needs the value's 2 heads to divide the query's 3}}
  %0:2 = nn.attention %q, %k, %k scale 1.0 : (!q, !k, !k) -> (!q, tensor<1x3x2xf32>)
  return
}

// -----

!x = tensor<1x2x3x4xf32>
func.func @f(%x: !x, %s: tensor<1x2x3xi64>, %short: tensor<1x1x3xi64>) {
  // expected-error @+1 {{query segments must have shape [1, 2, 3], but has [1, 1, 3]}}
  %0:2 = nn.attention %x, %x, %x scale 1.0 segments %short, %s : (!x, !x, !x, tensor<1x1x3xi64>, tensor<1x2x3xi64>) -> (!x, tensor<1x2x3xf32>)
  return
}

// -----

!x = tensor<1x2x3x4xf32>
func.func @f(%x: !x, %s: tensor<1x2x3xi64>, %short: tensor<1x2x2xi64>) {
  // expected-error @+1 {{key segments must have shape [1, 2, 3], but has [1, 2, 2]}}
  %0:2 = nn.attention %x, %x, %x scale 1.0 segments %s, %short : (!x, !x, !x, tensor<1x2x3xi64>, tensor<1x2x2xi64>) -> (!x, tensor<1x2x3xf32>)
  return
}

// -----

!x = tensor<1x2x3x4xf32>
func.func @f(%x: !x, %s: tensor<1x2x3xi64>, %narrow: tensor<1x2x3xi32>) {
  // expected-error @+1 {{needs segments of one type for queries and keys}}
  %0:2 = nn.attention %x, %x, %x scale 1.0 segments %s, %narrow : (!x, !x, !x, tensor<1x2x3xi64>, tensor<1x2x3xi32>) -> (!x, tensor<1x2x3xf32>)
  return
}

// -----

!x = tensor<1x2x3x4xf32>
func.func @f(%x: !x) {
  // expected-error @+1 {{needs a window from -2^48 to 2^48, not -9223372036854775807}}
  %0:2 = nn.attention %x, %x, %x scale 1.0 left -9223372036854775807 : (!x, !x, !x) -> (!x, tensor<1x2x3xf32>)
  return
}
