// A rotary embedding and its gradient each concatenate only their rounded halves.
// RUN: epl-opt %s --parallelize="amp.level=O1 amp.dtype=bf16" | epl-opt --nn-sink-concats \
// RUN:   | FileCheck %s --implicit-check-not=nn.concat --implicit-check-not=nn.pad

// CHECK-COUNT-2: nn.concat {{.*}} -> tensor<4x8xbf16>
// CHECK: epl.function evaluate
// CHECK: nn.concat {{.*}} -> tensor<4x8xbf16>
!rows = tensor<4x8xf32>
!half = tensor<4x4xf32>
epl.model version 1 {
  epl.parameter @w : tensor<8x8xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : !rows
    %cos = epl.input "cos" : !rows
    %sin = epl.input "sin" : !rows
    %w = epl.read @w : tensor<8x8xf32>
    %q = nn.contract "bi,io->bo" %x, %w : (!rows, tensor<8x8xf32>) -> !rows
    %low = nn.slice %q starts [0, 0] steps [1, 1] : !rows -> !half
    %high = nn.slice %q starts [0, 4] steps [1, 1] : !rows -> !half
    %negated = nn.neg %high : !half
    %turned = nn.concat %negated, %low axis 1 : (!half, !half) -> !rows
    %0 = nn.mul %q, %cos : !rows
    %1 = nn.mul %turned, %sin : !rows
    %2 = nn.add %0, %1 : !rows
    %3 = nn.contract "bi,io->bo" %2, %w : (!rows, tensor<8x8xf32>) -> !rows
    %loss = nn.reduce sum %3 axes [0, 1] : !rows -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
