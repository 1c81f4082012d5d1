// RUN: epl-opt %s --parallelize="amp.level=O1 amp.dtype=bf16" | epl-opt --cuda-fold-conv-strides --cse | FileCheck %s
// RUN: epl-opt %s --parallelize | epl-opt --cuda-fold-conv-strides | FileCheck %s --check-prefix=F32

// A stem's 3 channels become 4 x 2 x 2, and its 7 x 7 filter becomes 4 x 4.
// CHECK: nn.conv %[[IMAGE:[0-9]+]], {{.*}} strides [1, 1] {{.*}} (tensor<2x16x19x19xbf16>, tensor<8x16x4x4xbf16>) -> tensor<2x8x16x16xbf16>
// A layer with channels enough keeps its strides.
// CHECK: nn.conv {{.*}} strides [4, 4] {{.*}} (tensor<2x8x16x16xbf16>, tensor<8x8x4x4xbf16>)
// A patch embedding is left with a 1 x 1 filter.
// CHECK: nn.conv {{.*}} (tensor<2x192x4x4xbf16>, tensor<8x192x1x1xbf16>)
// The filter's gradient reads the folded image, and is unfolded.
// CHECK: nn.conv_filter_grad %[[IMAGE]], {{.*}} -> tensor<8x16x4x4xf32>
// CHECK: nn.slice {{.*}} tensor<8x4x8x8xf32> -> tensor<8x3x7x7xf32>

// F32: nn.conv {{.*}} strides [2, 2] {{.*}} tensor<8x3x7x7xf32>
epl.model version 1 {
  epl.parameter @stem : tensor<8x3x7x7xf32>
  epl.parameter @deep : tensor<8x8x4x4xf32>
  epl.parameter @patches : tensor<8x3x8x8xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<2x3x32x32xf32>
    %stem = epl.read @stem : tensor<8x3x7x7xf32>
    %deep = epl.read @deep : tensor<8x8x4x4xf32>
    %patches = epl.read @patches : tensor<8x3x8x8xf32>
    %a = nn.conv %x, %stem strides [2, 2] dilations [1, 1] low [3, 3] high [3, 3] : (tensor<2x3x32x32xf32>, tensor<8x3x7x7xf32>) -> tensor<2x8x16x16xf32>
    %b = nn.conv %a, %deep strides [4, 4] dilations [1, 1] low [0, 0] high [0, 0] : (tensor<2x8x16x16xf32>, tensor<8x8x4x4xf32>) -> tensor<2x8x4x4xf32>
    %c = nn.conv %x, %patches strides [8, 8] dilations [1, 1] low [0, 0] high [0, 0] : (tensor<2x3x32x32xf32>, tensor<8x3x8x8xf32>) -> tensor<2x8x4x4xf32>
    %both = nn.mul %b, %c : tensor<2x8x4x4xf32>
    %loss = nn.reduce sum %both axes [0, 1, 2, 3] : tensor<2x8x4x4xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
