// Folds of operations that move elements.
// RUN: epl-opt %s --canonicalize | FileCheck %s

// CHECK-LABEL: func @no_moves(
// CHECK-NEXT: return %arg0
func.func @no_moves(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.broadcast %x dims [0, 1] : tensor<2x3xf32> -> tensor<2x3xf32>
  %1 = nn.reshape %0 : tensor<2x3xf32> -> tensor<6xf32>
  %2 = nn.reshape %1 : tensor<6xf32> -> tensor<2x3xf32>
  %3 = nn.transpose %2 [0, 1] : tensor<2x3xf32> -> tensor<2x3xf32>
  %4 = nn.slice %3 starts [0, 0] steps [1, 1] : tensor<2x3xf32> -> tensor<2x3xf32>
  %5 = nn.pad %4 starts [0, 0] steps [1, 1] : tensor<2x3xf32> -> tensor<2x3xf32>
  %6 = nn.concat %5 axis 0 : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %7 = nn.reduce sum %6 axes [] : tensor<2x3xf32> -> tensor<2x3xf32>
  return %7 : tensor<2x3xf32>
}

// CHECK-LABEL: func @reshapes(
// CHECK-NEXT: %0 = nn.reshape %arg0 : tensor<2x3xf32> -> tensor<3x2xf32>
// CHECK-NEXT: return %0
func.func @reshapes(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %0 = nn.reshape %x : tensor<2x3xf32> -> tensor<6xf32>
  %1 = nn.reshape %0 : tensor<6xf32> -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// CHECK-LABEL: func @transposes(
// CHECK-NEXT: %0 = nn.transpose %arg0 [1, 2, 0]
// CHECK-NEXT: return %0
func.func @transposes(%x: tensor<2x2x2xf32>) -> tensor<2x2x2xf32> {
  %0 = nn.transpose %x [1, 0, 2] : tensor<2x2x2xf32> -> tensor<2x2x2xf32>
  %1 = nn.transpose %0 [0, 2, 1] : tensor<2x2x2xf32> -> tensor<2x2x2xf32>
  return %1 : tensor<2x2x2xf32>
}

// A pad brings zeros in, so it stays.
// CHECK-LABEL: func @uniform_constant(
// CHECK-NEXT: %0 = nn.constant dense<7.000000e+00> : tensor<2x2xf32>
// CHECK-NEXT: nn.pad %0
func.func @uniform_constant() -> tensor<3x2xf32> {
  %0 = nn.constant dense<7.0> : tensor<2xf32>
  %1 = nn.broadcast %0 dims [0] : tensor<2xf32> -> tensor<2x3xf32>
  %2 = nn.transpose %1 [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
  %3 = nn.slice %2 starts [1, 0] steps [1, 1] : tensor<3x2xf32> -> tensor<2x2xf32>
  %4 = nn.pad %3 starts [1, 0] steps [1, 1] : tensor<2x2xf32> -> tensor<3x2xf32>
  return %4 : tensor<3x2xf32>
}

// CHECK-LABEL: func @reshaped_literal(
// CHECK-NEXT: nn.constant dense<{{.}}[1], [2]]> : tensor<2x1xi64>
// CHECK-NEXT: return
func.func @reshaped_literal() -> tensor<2x1xi64> {
  %0 = nn.constant dense<[1, 2]> : tensor<2xi64>
  %1 = nn.reshape %0 : tensor<2xi64> -> tensor<2x1xi64>
  return %1 : tensor<2x1xi64>
}

// CHECK-LABEL: func @transposes_around_product(
// CHECK-NEXT: %0 = nn.contract "kb,ok->ob" %arg0, %arg1
// CHECK-NEXT: return %0
func.func @transposes_around_product(%x: tensor<3x2xf32>, %w: tensor<4x3xf32>) -> tensor<4x2xf32> {
  %0 = nn.transpose %x [1, 0] : tensor<3x2xf32> -> tensor<2x3xf32>
  %1 = nn.transpose %w [1, 0] : tensor<4x3xf32> -> tensor<3x4xf32>
  %2 = nn.contract "bk,ko->bo" %0, %1 : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  %3 = nn.transpose %2 [1, 0] : tensor<2x4xf32> -> tensor<4x2xf32>
  return %3 : tensor<4x2xf32>
}

// CHECK-LABEL: func @shared_product_is_not_repeated(
// CHECK-NEXT: nn.contract
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: nn.add
func.func @shared_product_is_not_repeated(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %0 = nn.contract "ik,kj->ij" %x, %x : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %1 = nn.transpose %0 [1, 0] : tensor<2x2xf32> -> tensor<2x2xf32>
  %2 = nn.add %0, %1 : tensor<2x2xf32>
  return %2 : tensor<2x2xf32>
}
