// RUN: epl-opt %s --canonicalize | FileCheck %s

// Only a mask that hides every later key, with minus infinity, makes attention causal.
func.func @masks(%x: tensor<1x1x4x2xf32>, %padding: tensor<4x4xi1>)
    -> (tensor<1x1x4x2xf32>, tensor<1x1x4x2xf32>, tensor<1x1x4x2xf32>) {
  %index = nn.iota [1] : tensor<4xi64>
  %query = nn.broadcast %index dims [0] : tensor<4xi64> -> tensor<4x4xi64>
  %key = nn.broadcast %index dims [1] : tensor<4xi64> -> tensor<4x4xi64>
  %zero = nn.constant dense<0.0> : tensor<4x4xf32>
  %hidden = nn.constant dense<0xFF800000> : tensor<4x4xf32>
  %low = nn.constant dense<-1.0e9> : tensor<4x4xf32>
  %past = nn.compare le %key, %query : tensor<4x4xi64>
  %future = nn.compare ge %key, %query : tensor<4x4xi64>
  %both = nn.and %padding, %past : tensor<4x4xi1>

  // CHECK: nn.attention {{.*}} causal bias
  %a = nn.select %both, %zero, %hidden : tensor<4x4xf32>
  %a4 = nn.reshape %a : tensor<4x4xf32> -> tensor<1x1x4x4xf32>
  %first, %l1 = nn.attention %x, %x, %x scale 1.0 bias %a4
    : (tensor<1x1x4x2xf32>, tensor<1x1x4x2xf32>, tensor<1x1x4x2xf32>, tensor<1x1x4x4xf32>) -> (tensor<1x1x4x2xf32>, tensor<1x1x4xf32>)
  // CHECK-NOT: causal
  %b = nn.select %future, %zero, %hidden : tensor<4x4xf32>
  %b4 = nn.reshape %b : tensor<4x4xf32> -> tensor<1x1x4x4xf32>
  %second, %l2 = nn.attention %x, %x, %x scale 1.0 bias %b4
    : (tensor<1x1x4x2xf32>, tensor<1x1x4x2xf32>, tensor<1x1x4x2xf32>, tensor<1x1x4x4xf32>) -> (tensor<1x1x4x2xf32>, tensor<1x1x4xf32>)
  %c = nn.select %past, %zero, %low : tensor<4x4xf32>
  %c4 = nn.reshape %c : tensor<4x4xf32> -> tensor<1x1x4x4xf32>
  %third, %l3 = nn.attention %x, %x, %x scale 1.0 bias %c4
    : (tensor<1x1x4x2xf32>, tensor<1x1x4x2xf32>, tensor<1x1x4x2xf32>, tensor<1x1x4x4xf32>) -> (tensor<1x1x4x2xf32>, tensor<1x1x4xf32>)
  return %first, %second, %third : tensor<1x1x4x2xf32>, tensor<1x1x4x2xf32>, tensor<1x1x4x2xf32>
}
