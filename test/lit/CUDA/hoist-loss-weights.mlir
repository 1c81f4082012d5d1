// The count of the rows' weights scales the gradient, so it moves ahead of the cross-entropy.
// RUN: epl-opt %s --parallelize -o %t.mlir
// RUN: FileCheck %s --check-prefix=BEFORE --input-file=%t.mlir
// RUN: epl-opt %t.mlir --cuda-hoist-loss-weights | FileCheck %s

// BEFORE: nn.contract
// BEFORE-NOT: nn.reduce
// BEFORE: nn.cross_entropy

// CHECK: nn.reduce sum
// CHECK: nn.div
// CHECK: nn.cross_entropy
// CHECK: epl.function evaluate
epl.model version 1 {
  epl.parameter @w : tensor<8x100xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<64x8xf32>
    %label = epl.input "label" : tensor<64xi64>
    %weight = epl.input "weight" : tensor<64xf32>
    %w = epl.read @w : tensor<8x100xf32>
    %logits = nn.contract "bi,ic->bc" %x, %w : (tensor<64x8xf32>, tensor<8x100xf32>) -> tensor<64x100xf32>
    %each:2 = nn.cross_entropy %logits, %label : tensor<64x100xf32>, tensor<64xi64> -> tensor<64xf32>
    %weighted = nn.mul %each#0, %weight : tensor<64xf32>
    %sum = nn.reduce sum %weighted axes [0] : tensor<64xf32> -> tensor<f32>
    %count = nn.reduce sum %weight axes [0] : tensor<64xf32> -> tensor<f32>
    %loss = nn.div %sum, %count : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
