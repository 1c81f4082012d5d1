// The types that operations take, and the sources of values.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

func.func @f(%a: tensor<0x2xf32>) {
  // expected-error @+1 {{must be non-empty tensor of f32 with a static shape}}
  %0 = nn.relu %a : tensor<0x2xf32>
  return
}

// -----

func.func @f(%a: tensor<?xf32>) {
  // expected-error @+1 {{must be non-empty tensor of f32 with a static shape}}
  %0 = nn.relu %a : tensor<?xf32>
  return
}

// -----

func.func @f(%a: tensor<4294967296x4294967296xf32>) {
  // expected-error @+1 {{must be non-empty tensor of f32 with a static shape}}
  %0 = nn.relu %a : tensor<4294967296x4294967296xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf64>) {
  // expected-error @+1 {{must be non-empty tensor of f32 with a static shape}}
  %0 = nn.relu %a : tensor<2xf64>
  return
}

// -----

func.func @f(%a: tensor<2xf32, "encoded">) {
  // expected-error @+1 {{must be non-empty tensor of f32 with a static shape}}
  %0 = nn.relu %a : tensor<2xf32, "encoded">
  return
}

// -----

func.func @f(%a: tensor<2xi64>) {
  // expected-error @+1 {{must be non-empty tensor of f32}}
  %0 = nn.exp %a : tensor<2xi64>
  return
}

// -----

func.func @f(%a: tensor<2xi1>, %b: tensor<2xi1>) {
  // expected-error @+1 {{must be non-empty tensor of f32, i64 or i32}}
  %0 = nn.add %a, %b : tensor<2xi1>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{must be non-empty tensor of i64, i32 or i1}}
  %0 = nn.and %a, %b : tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error @+1 {{all of {lhs, rhs, result} have same type}}
  %0 = "nn.add"(%a, %b) : (tensor<2xf32>, tensor<3xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<3xi1>, %b: tensor<2xf32>, %c: tensor<2xf32>) {
  // expected-error @+1 {{mask is an i1 tensor shaped like result}}
  %0 = "nn.select"(%a, %b, %c) : (tensor<3xi1>, tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @+1 {{requires the same shape}}
  %0 = nn.cast %a : tensor<2xf32> -> tensor<3xi64>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{needs a dense<...> literal}}
  %0 = nn.constant sparse<[[0]], [1.0]> : tensor<2xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{needs 2 entries in 'steps', but has 1}}
  %0 = nn.iota [1] : tensor<2x3xi64>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{to 2^48 in 'steps', not 281474976710657}}
  %0 = nn.iota [281474976710657] : tensor<2xi64>
  return
}

// -----

func.func @f(%a: tensor<i64>, %b: tensor<3xi64>) {
  // expected-error @+1 {{all of {positions, result} have same shape}}
  %0 = nn.random uniform %a, %b : (tensor<i64>, tensor<3xi64>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @+1 {{needs a dropout rate from 0 to 1, not 1.5}}
  %0 = nn.dropout %a rate 1.5 stream 0 : tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @+1 {{needs a dropout rate from 0 to 1}}
  %0 = nn.dropout %a rate 0x7FF8000000000000 stream 0 : tensor<2xf32>
  return
}
