// The scores would take 16 MiB; the whole arena has six digits. Heads are split and joined without a copy.
// RUN: epl-opt %s --parallelize | epl-translate --target=cpu --emit=exec | FileCheck %s

// CHECK: arena [{{([0-9]{6})}}] {
// CHECK: exec.function train
// CHECK: exec.matmul
// CHECK-NOT: exec.launch
// CHECK: exec.attention {causal = true
// CHECK-NOT: exec.launch
// CHECK: exec.matmul
// CHECK: exec.attention_grad
epl.model version 1 {
  epl.parameter @w : tensor<8x8xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<2x1024x8xf32>
    %w = epl.read @w : tensor<8x8xf32>
    %0 = nn.contract "bti,io->bto" %x, %w : (tensor<2x1024x8xf32>, tensor<8x8xf32>) -> tensor<2x1024x8xf32>
    %1 = nn.reshape %0 : tensor<2x1024x8xf32> -> tensor<2x1024x2x4xf32>
    %q = nn.transpose %1 [0, 2, 1, 3] : tensor<2x1024x2x4xf32> -> tensor<2x2x1024x4xf32>
    %2:2 = nn.attention %q, %q, %q scale 0.5 causal : (tensor<2x2x1024x4xf32>, tensor<2x2x1024x4xf32>, tensor<2x2x1024x4xf32>) -> (tensor<2x2x1024x4xf32>, tensor<2x2x1024xf32>)
    %3 = nn.transpose %2#0 [0, 2, 1, 3] : tensor<2x2x1024x4xf32> -> tensor<2x1024x2x4xf32>
    %4 = nn.reshape %3 : tensor<2x1024x2x4xf32> -> tensor<2x1024x8xf32>
    %5 = nn.contract "bti,io->bto" %4, %w : (tensor<2x1024x8xf32>, tensor<8x8xf32>) -> tensor<2x1024x8xf32>
    %loss = nn.reduce mean %5 axes [0, 1, 2] : tensor<2x1024x8xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
