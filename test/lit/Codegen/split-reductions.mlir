// Long reductions over leading axes get a parallel first stage.
// RUN: epl-opt %s --nn-split-reductions | FileCheck %s

// CHECK-LABEL: func @columns(
// CHECK-NEXT: %0 = nn.reshape %arg0 : tensor<1024x64xf32> -> tensor<32x32x64xf32>
// CHECK-NEXT: %1 = nn.reduce sum %0 axes [1]
// CHECK-NEXT: %2 = nn.reduce sum %1 axes [0]
// CHECK-NEXT: return %2
func.func @columns(%x: tensor<1024x64xf32>) -> tensor<64xf32> {
  %0 = nn.reduce sum %x axes [0] : tensor<1024x64xf32> -> tensor<64xf32>
  return %0 : tensor<64xf32>
}

// CHECK-LABEL: func @channels(
// CHECK-NEXT: nn.reshape {{.*}} -> tensor<32x2x8x128xf32>
// CHECK-NEXT: nn.reduce max {{.*}} axes [1, 3]
// CHECK-NEXT: nn.reduce max {{.*}} axes [0]
func.func @channels(%x: tensor<64x8x128xf32>) -> tensor<8xf32> {
  %0 = nn.reduce max %x axes [0, 2] : tensor<64x8x128xf32> -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// CHECK-LABEL: func @rows(
// CHECK-NEXT: nn.reduce sum %arg0
// CHECK-NEXT: return
func.func @rows(%x: tensor<1024x64xf32>) -> tensor<1024xf32> {
  %0 = nn.reduce sum %x axes [1] : tensor<1024x64xf32> -> tensor<1024xf32>
  return %0 : tensor<1024xf32>
}

// CHECK-LABEL: func @short(
// CHECK-NEXT: nn.reduce sum %arg0
// CHECK-NEXT: return
func.func @short(%x: tensor<64x64xf32>) -> tensor<64xf32> {
  %0 = nn.reduce sum %x axes [0] : tensor<64x64xf32> -> tensor<64xf32>
  return %0 : tensor<64xf32>
}

// CHECK-LABEL: func @prime(
// CHECK-NEXT: nn.reduce sum %arg0
// CHECK-NEXT: return
func.func @prime(%x: tensor<1021x64xf32>) -> tensor<64xf32> {
  %0 = nn.reduce sum %x axes [0] : tensor<1021x64xf32> -> tensor<64xf32>
  return %0 : tensor<64xf32>
}
