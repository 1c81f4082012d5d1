// Folds of elementwise operations.
// RUN: epl-opt %s --canonicalize | FileCheck %s

// CHECK-LABEL: func @neutral_operands(
// CHECK-NEXT: return %arg0
func.func @neutral_operands(%x: tensor<2xf32>) -> tensor<2xf32> {
  %zero = nn.constant dense<0.0> : tensor<2xf32>
  %one = nn.constant dense<1.0> : tensor<2xf32>
  %0 = nn.add %zero, %x : tensor<2xf32>
  %1 = nn.sub %0, %zero : tensor<2xf32>
  %2 = nn.mul %one, %1 : tensor<2xf32>
  %3 = nn.div %2, %one : tensor<2xf32>
  %4 = nn.cast %3 : tensor<2xf32> -> tensor<2xf32>
  return %4 : tensor<2xf32>
}

// Order matters to these, and a product with 0 may be NaN.
// CHECK-LABEL: func @no_neutral_operands(
// CHECK: nn.sub
// CHECK-NEXT: nn.div
// CHECK-NEXT: nn.mul
func.func @no_neutral_operands(%x: tensor<2xf32>) -> tensor<2xf32> {
  %zero = nn.constant dense<0.0> : tensor<2xf32>
  %one = nn.constant dense<1.0> : tensor<2xf32>
  %0 = nn.sub %zero, %x : tensor<2xf32>
  %1 = nn.div %one, %0 : tensor<2xf32>
  %2 = nn.mul %1, %zero : tensor<2xf32>
  return %2 : tensor<2xf32>
}

// CHECK-LABEL: func @constants(
// CHECK-NEXT: nn.constant dense<1.250000e+00>
// CHECK-NEXT: return
func.func @constants() -> tensor<2xf32> {
  %two = nn.constant dense<2.0> : tensor<2xf32>
  %three = nn.constant dense<3.0> : tensor<2xf32>
  %0 = nn.add %two, %three : tensor<2xf32>
  %1 = nn.mul %two, %three : tensor<2xf32>
  %2 = nn.sub %1, %two : tensor<2xf32>
  %3 = nn.div %0, %2 : tensor<2xf32>
  return %3 : tensor<2xf32>
}

// CHECK-LABEL: func @cube(
// CHECK-NEXT: %0 = nn.mul %arg0, %arg0
// CHECK-NEXT: %1 = nn.mul %0, %arg0
// CHECK-NEXT: return %1
func.func @cube(%x: tensor<2xf32>) -> tensor<2xf32> {
  %e = nn.constant dense<3.0> : tensor<2xf32>
  %0 = nn.pow %x, %e : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: func @inverse_root(
// CHECK-NEXT: %0 = nn.constant dense<1.0
// CHECK-NEXT: %1 = nn.sqrt %arg0
// CHECK-NEXT: nn.div %0, %1
func.func @inverse_root(%x: tensor<2xf32>) -> tensor<2xf32> {
  %e = nn.constant dense<-0.5> : tensor<2xf32>
  %0 = nn.pow %x, %e : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: func @general_power(
// CHECK: nn.pow
func.func @general_power(%x: tensor<2xf32>) -> tensor<2xf32> {
  %e = nn.constant dense<1.5> : tensor<2xf32>
  %0 = nn.pow %x, %e : tensor<2xf32>
  return %0 : tensor<2xf32>
}
