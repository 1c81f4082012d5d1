// RUN: epl-opt %s --split-input-file --nn-hoist-slices --canonicalize --cse | FileCheck %s

// One token's slice passes a residual block, and stops at what mixes the tokens.
// CHECK: %[[MIXED:.*]] = nn.softmax {{.*}} : tensor<2x8x4xf32>
// CHECK: %[[ROW:.*]] = nn.slice %[[MIXED]] starts [0, 3, 0] {{.*}} -> tensor<2x1x4xf32>
// CHECK: nn.contract "bti,io->bto" %[[ROW]], {{.*}} -> tensor<2x1x4xf32>
// CHECK-NOT: nn.slice
epl.model version 1 {
  epl.parameter @w : tensor<4x4xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<2x8x4xf32>
    %w = epl.read @w : tensor<4x4xf32>
    %mixed = nn.softmax %x axis 1 : tensor<2x8x4xf32>
    %y = nn.contract "bti,io->bto" %mixed, %w : (tensor<2x8x4xf32>, tensor<4x4xf32>) -> tensor<2x8x4xf32>
    %z = nn.add %y, %mixed : tensor<2x8x4xf32>
    %token = nn.slice %z starts [0, 3, 0] steps [1, 1, 1] : tensor<2x8x4xf32> -> tensor<2x1x4xf32>
    %loss = nn.reduce mean %token axes [0, 1, 2] : tensor<2x1x4xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// Two different parts leave the tensor whole, and so does a part of the batch.
// CHECK: nn.tanh {{.*}} : tensor<2x8x4xf32>
// CHECK: nn.exp {{.*}} : tensor<4x1x4xf32>
epl.model version 1 {
  epl.function train {
    %x = epl.input "x" : tensor<2x8x4xf32>
    %y = nn.tanh %x : tensor<2x8x4xf32>
    %first = nn.slice %y starts [0, 0, 0] steps [1, 1, 1] : tensor<2x8x4xf32> -> tensor<2x1x4xf32>
    %last = nn.slice %y starts [0, 7, 0] steps [1, 1, 1] : tensor<2x8x4xf32> -> tensor<2x1x4xf32>
    %both = nn.concat %first, %last axis 0 : (tensor<2x1x4xf32>, tensor<2x1x4xf32>) -> tensor<4x1x4xf32>
    %z = nn.exp %both : tensor<4x1x4xf32>
    %half = nn.slice %z starts [0, 0, 0] steps [1, 1, 1] : tensor<4x1x4xf32> -> tensor<2x1x4xf32>
    %loss = nn.reduce mean %half axes [0, 1, 2] : tensor<2x1x4xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
