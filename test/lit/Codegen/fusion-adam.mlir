// Adam is one kernel over the weight, its gradient and its two moments, all in place.
// RUN: epl-opt %s --parallelize | epl-translate --target=cpu --emit=exec | FileCheck %s

// CHECK: exec.function train
// CHECK-COUNT-2: exec.matmul
// CHECK-NOT: exec.buffer {{.*}}2048x
// CHECK: %[[MEAN:.*]] = exec.global @state1
// CHECK-NEXT: %[[SQUARE:.*]] = exec.global @state2
// CHECK-NEXT: exec.launch {{.*}}(%[[MEAN]], %[[SQUARE]], {{.*}}) : memref<2048xf32>, memref<2048xf32>, memref<2048xf32>, memref<2048xf32>, memref<1xf32>, memref<1xf32>{{$}}
// CHECK-NOT: exec.launch
// CHECK: exec.function evaluate
epl.model version 1 {
  epl.parameter @w1 : tensor<32x64xf32> init normal(0.0, 0.1)
  epl.optimizer adam {}
  epl.function train {
    %h0 = epl.input "x" : tensor<8x32xf32>
    %w1 = epl.read @w1 : tensor<32x64xf32>
    %p1 = nn.contract "bi,io->bo" %h0, %w1 : (tensor<8x32xf32>, tensor<32x64xf32>) -> tensor<8x64xf32>
    %h1 = nn.tanh %p1 : tensor<8x64xf32>
    %loss = nn.reduce mean %h1 axes [0, 1] : tensor<8x64xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
