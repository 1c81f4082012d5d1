// Grouped keys lose their repeat, and their gradient its sum, through the casts of mixed precision.
// RUN: epl-opt %s --parallelize="amp.level=O1 amp.dtype=bf16" --nn-prepare-attention | FileCheck %s

// CHECK: epl.function train
// CHECK: nn.attention {{.*}} : (tensor<2x6x5x8xbf16>, tensor<2x2x5x8xbf16>, tensor<2x2x5x8xbf16>, tensor<2x6x5xi64>, tensor<2x6x5xi64>)
// CHECK: nn.attention_grad {{.*}} -> (tensor<2x6x5x8xbf16>, tensor<2x2x5x8xbf16>, tensor<2x2x5x8xbf16>)
// CHECK-NOT: tensor<2x2x3x5x8x
!q = tensor<2x6x5x8xf32>
!s = tensor<2x6x5xi32>
epl.model version 1 {
  epl.parameter @k : tensor<2x2x5x8xf32>
  epl.parameter @v : tensor<2x2x5x8xf32>
  epl.optimizer sgd {}
  epl.function train {
    %q = epl.input "q" : !q
    %s = epl.input "s" : !s
    %k = epl.read @k : tensor<2x2x5x8xf32>
    %v = epl.read @v : tensor<2x2x5x8xf32>
    %0 = nn.broadcast %k dims [0, 1, 3, 4] : tensor<2x2x5x8xf32> -> tensor<2x2x3x5x8xf32>
    %1 = nn.broadcast %v dims [0, 1, 3, 4] : tensor<2x2x5x8xf32> -> tensor<2x2x3x5x8xf32>
    %keys = nn.reshape %0 : tensor<2x2x3x5x8xf32> -> !q
    %values = nn.reshape %1 : tensor<2x2x3x5x8xf32> -> !q
    %2:2 = nn.attention %q, %keys, %values scale 0.5 segments %s, %s : (!q, !q, !q, !s, !s) -> (!q, tensor<2x6x5xf32>)
    %loss = nn.reduce mean %2#0 axes [0, 1, 2, 3] : !q -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
