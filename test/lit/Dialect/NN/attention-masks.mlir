// A bias that is a mask becomes `causal`, a window and segments.
// RUN: epl-opt %s --canonicalize | FileCheck %s

!x = tensor<2x3x4x8xf32>
!lse = tensor<2x3x4xf32>
!square = tensor<4x4xf32>
!bias = tensor<2x3x4x4xf32>

// CHECK-LABEL: @bands
func.func @bands(%x: !x, %unknown: tensor<4x4xi1>) -> (!x, !x, !x, !x) {
  %index = nn.iota [1] : tensor<4xi64>
  %query = nn.broadcast %index dims [0] : tensor<4xi64> -> tensor<4x4xi64>
  %key = nn.broadcast %index dims [1] : tensor<4xi64> -> tensor<4x4xi64>
  %zero = nn.constant dense<0.0> : !square
  %hidden = nn.constant dense<0xFF800000> : !square
  %low = nn.constant dense<-1.0e9> : !square
  %lowest = nn.constant dense<-3.0e38> : !square
  %past = nn.compare le %key, %query : tensor<4x4xi64>
  %future = nn.compare ge %key, %query : tensor<4x4xi64>

  // What has no structure stays in the bias.
  // CHECK: nn.select %arg1,
  // CHECK: nn.attention {{.*}} causal bias
  %both = nn.and %unknown, %past : tensor<4x4xi1>
  %a = nn.select %both, %zero, %hidden : !square
  %a4 = nn.broadcast %a dims [2, 3] : !square -> !bias
  %0:2 = nn.attention %x, %x, %x scale 1.0 bias %a4 : (!x, !x, !x, !bias) -> (!x, !lse)

  // CHECK-NEXT: nn.attention {{.*}}e+00 left 0 :
  %b = nn.select %future, %zero, %hidden : !square
  %b4 = nn.broadcast %b dims [2, 3] : !square -> !bias
  %1:2 = nn.attention %x, %x, %x scale 1.0 bias %b4 : (!x, !x, !x, !bias) -> (!x, !lse)

  // A score could outweigh this bias.
  // CHECK: nn.attention {{.*}}e+00 bias
  %c = nn.select %past, %zero, %low : !square
  %c4 = nn.broadcast %c dims [2, 3] : !square -> !bias
  %2:2 = nn.attention %x, %x, %x scale 1.0 bias %c4 : (!x, !x, !x, !bias) -> (!x, !lse)

  // CHECK-NEXT: nn.attention {{.*}}e+00 causal :
  %d = nn.select %past, %zero, %lowest : !square
  %d4 = nn.broadcast %d dims [2, 3] : !square -> !bias
  %3:2 = nn.attention %x, %x, %x scale 1.0 bias %d4 : (!x, !x, !x, !bias) -> (!x, !lse)
  return %0#0, %1#0, %2#0, %3#0 : !x, !x, !x, !x
}

// The mask is computed at full size, with the batch and the heads merged.
// CHECK-LABEL: @padding
// CHECK-DAG: %[[OUTCAST:.*]] = nn.constant dense<-9223372036854775808> : tensor<2x4xi64>
// CHECK-DAG: %[[QUERIES:.*]] = nn.constant dense<0> : tensor<2x3x4xi64>
// CHECK: %[[NUMBERS:.*]] = nn.select %{{.*}}, %[[OUTCAST]], %{{.*}} : tensor<2x4xi64>
// CHECK: %[[KEYS:.*]] = nn.broadcast %[[NUMBERS]] dims [0, 2]
// CHECK: nn.attention {{.*}} segments %[[QUERIES]], %[[KEYS]] :
func.func @padding(%x: !x, %mask: tensor<2x4xi32>) -> !x {
  %0 = nn.broadcast %mask dims [0, 3] : tensor<2x4xi32> -> tensor<2x3x4x4xi32>
  %1 = nn.reshape %0 : tensor<2x3x4x4xi32> -> tensor<6x4x4xi32>
  %none = nn.constant dense<0> : tensor<6x4x4xi32>
  %zero = nn.constant dense<0.0> : tensor<6x4x4xf32>
  %hidden = nn.constant dense<0xFF800000> : tensor<6x4x4xf32>
  %2 = nn.compare eq %1, %none : tensor<6x4x4xi32>
  %3 = nn.select %2, %hidden, %zero : tensor<6x4x4xf32>
  %4 = nn.reshape %3 : tensor<6x4x4xf32> -> !bias
  %5:2 = nn.attention %x, %x, %x scale 1.0 bias %4 : (!x, !x, !x, !bias) -> (!x, !lse)
  return %5#0 : !x
}

// Document numbers that turn out to be all equal are no mask.
// CHECK-LABEL: @one_document
// CHECK-NEXT: nn.attention {{.*}}e+00 :
func.func @one_document(%x: !x) -> !x {
  %starts = nn.constant dense<[1, 0, 0, 0]> : tensor<4xi64>
  %numbers = nn.scan %starts axis 0 : tensor<4xi64>
  %query = nn.broadcast %numbers dims [0] : tensor<4xi64> -> tensor<4x4xi64>
  %key = nn.broadcast %numbers dims [1] : tensor<4xi64> -> tensor<4x4xi64>
  %zero = nn.constant dense<0.0> : !square
  %hidden = nn.constant dense<0xFF800000> : !square
  %same = nn.compare eq %key, %query : tensor<4x4xi64>
  %0 = nn.select %same, %zero, %hidden : !square
  %1 = nn.broadcast %0 dims [2, 3] : !square -> !bias
  %2:2 = nn.attention %x, %x, %x scale 1.0 bias %1 : (!x, !x, !x, !bias) -> (!x, !lse)
  return %2#0 : !x
}

// CHECK-LABEL: @literal_blocks
// CHECK: nn.constant dense<[0, 0, 1, 1]> : tensor<4xi64>
// CHECK: nn.attention {{.*}} causal left 1 segments %{{[0-9]*}}, %{{[0-9]*}} :
func.func @literal_blocks(%x: !x) -> !x {
  %0 = nn.constant dense<[[0.0, 0xFF800000, 0xFF800000, 0xFF800000], [0.0, 0.0, 0xFF800000, 0xFF800000],
                          [0xFF800000, 0xFF800000, 0.0, 0xFF800000], [0xFF800000, 0xFF800000, 0.0, 0.0]]> : !square
  %1 = nn.broadcast %0 dims [2, 3] : !square -> !bias
  %2:2 = nn.attention %x, %x, %x scale 1.0 bias %1 : (!x, !x, !x, !bias) -> (!x, !lse)
  return %2#0 : !x
}
