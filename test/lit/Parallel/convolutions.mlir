// A pair of convolutions is divided by the channels between them.
// RUN: epl-opt %s --parallelize="split.device_count=2" --verify-diagnostics | sed '/function evaluate/,$d' \
// RUN:   | FileCheck %s --implicit-check-not=epl.all_ --implicit-check-not=epl.reduce_scatter

// CHECK: @f1 : tensor<32x8x3x3xf32> {{.*}} shard [0, 1, 64]
// CHECK: @f2 : tensor<8x32x3x3xf32> {{.*}} shard [1, 1, 64]
// CHECK: nn.conv {{.*}} -> tensor<2x32x6x6xf32>
// CHECK: %[[PART:.*]] = nn.conv {{.*}} -> tensor<2x8x6x6xf32>
// CHECK-NEXT: epl.all_reduce sum over "split" %[[PART]]
epl.model version 1 {
  epl.parameter @f1 : tensor<64x8x3x3xf32> init normal(0.0, 0.1)
  epl.parameter @f2 : tensor<8x64x3x3xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<2x8x6x6xf32>
    %f1 = epl.read @f1 : tensor<64x8x3x3xf32>
    %a = nn.conv %x, %f1 strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] : (tensor<2x8x6x6xf32>, tensor<64x8x3x3xf32>) -> tensor<2x64x6x6xf32>
    %h = nn.relu %a : tensor<2x64x6x6xf32>
    %f2 = epl.read @f2 : tensor<8x64x3x3xf32>
    %b = nn.conv %h, %f2 strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] : (tensor<2x64x6x6xf32>, tensor<8x64x3x3xf32>) -> tensor<2x8x6x6xf32>
    %y = nn.tanh %b : tensor<2x8x6x6xf32>
    %loss = nn.reduce mean %y axes [0, 1, 2, 3] : tensor<2x8x6x6xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
