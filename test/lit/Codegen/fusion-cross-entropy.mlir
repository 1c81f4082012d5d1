// The gradient of cross-entropy overwrites the logits: there is one buffer of that size.
// RUN: epl-opt %s --parallelize | epl-translate --target=cpu --emit=exec | FileCheck %s

// CHECK: exec.function train
// CHECK: %[[LOGITS:.*]] = exec.buffer {{.*}} memref<64000xf32>
// CHECK: exec.matmul
// CHECK-NOT: exec.buffer {{.*}}64000x
// CHECK: exec.launch {{.*}}%[[LOGITS]],
// CHECK-NOT: exec.buffer {{.*}}64000x
// CHECK: exec.view %[[LOGITS]]
// CHECK-NOT: exec.buffer {{.*}}64000x
// CHECK: exec.function evaluate
epl.model version 1 {
  epl.parameter @w : tensor<8x1000xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<64x8xf32>
    %label = epl.input "label" : tensor<64xi64>
    %w = epl.read @w : tensor<8x1000xf32>
    %0 = nn.contract "bi,ic->bc" %x, %w : (tensor<64x8xf32>, tensor<8x1000xf32>) -> tensor<64x1000xf32>
    %1:2 = nn.cross_entropy %0, %label : tensor<64x1000xf32>, tensor<64xi64> -> tensor<64xf32>
    %loss = nn.reduce mean %1#0 axes [0] : tensor<64xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
