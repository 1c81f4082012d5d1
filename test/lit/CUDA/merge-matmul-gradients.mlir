// RUN: epl-opt %s --parallelize="amp.level=O1 amp.dtype=bf16" -o %t.mlir
// RUN: epl-opt %t.mlir --cuda-tensor-passes | FileCheck %s
// RUN: epl-opt %t.mlir --cuda-tensor-passes --epl-bufferize | FileCheck %s --check-prefix=BUFFERS

// One sum and two matmuls read the three gradients side by side.
// CHECK: nn.attention_grad
// CHECK: %[[ALL:.*]] = nn.concat {{.*}} -> tensor<2x16x96xbf16>
// CHECK-NEXT: %[[WIDE:.*]] = nn.cast %[[ALL]]
// CHECK-NEXT: nn.reduce sum %[[WIDE]] axes [0, 1]
// CHECK: nn.contract "bti,bto->oi" %{{.*}}, %[[ALL]] {{.*}} -> tensor<96x32xf32>
// CHECK: nn.contract "bto,oi->bti" %[[ALL]]
// CHECK-NOT: nn.contract
// CHECK: epl.function evaluate

// Attention writes them there itself, so no loop copies them.
// BUFFERS: exec.attention_grad
// BUFFERS-NEXT: exec.nest reduce parallel 96
// BUFFERS-NOT: exec.nest
// BUFFERS: exec.matmul
!tokens = tensor<2x16x32xf32>
!weight = tensor<32x32xf32>
!by_token = tensor<2x16x2x16xf32>
!by_head = tensor<2x2x16x16xf32>
epl.model version 1 {
  epl.parameter @positions : !tokens
  epl.parameter @q : !weight
  epl.parameter @q_bias : tensor<32xf32>
  epl.parameter @k : !weight
  epl.parameter @k_bias : tensor<32xf32>
  epl.parameter @v : !weight
  epl.parameter @v_bias : tensor<32xf32>
  epl.optimizer sgd {}
  epl.function train {
    %input = epl.input "x" : !tokens
    %positions = epl.read @positions : !tokens
    %x = nn.add %input, %positions : !tokens
    %wq = epl.read @q : !weight
    %bq = epl.read @q_bias : tensor<32xf32>
    %q0 = nn.contract "bti,oi->bto" %x, %wq : (!tokens, !weight) -> !tokens
    %q1 = nn.broadcast %bq dims [2] : tensor<32xf32> -> !tokens
    %q2 = nn.add %q0, %q1 : !tokens
    %q3 = nn.reshape %q2 : !tokens -> !by_token
    %q = nn.transpose %q3 [0, 2, 1, 3] : !by_token -> !by_head
    %wk = epl.read @k : !weight
    %bk = epl.read @k_bias : tensor<32xf32>
    %k0 = nn.contract "bti,oi->bto" %x, %wk : (!tokens, !weight) -> !tokens
    %k1 = nn.broadcast %bk dims [2] : tensor<32xf32> -> !tokens
    %k2 = nn.add %k0, %k1 : !tokens
    %k3 = nn.reshape %k2 : !tokens -> !by_token
    %k = nn.transpose %k3 [0, 2, 1, 3] : !by_token -> !by_head
    %wv = epl.read @v : !weight
    %bv = epl.read @v_bias : tensor<32xf32>
    %v0 = nn.contract "bti,oi->bto" %x, %wv : (!tokens, !weight) -> !tokens
    %v1 = nn.broadcast %bv dims [2] : tensor<32xf32> -> !tokens
    %v2 = nn.add %v0, %v1 : !tokens
    %v3 = nn.reshape %v2 : !tokens -> !by_token
    %v = nn.transpose %v3 [0, 2, 1, 3] : !by_token -> !by_head
    %mixed:2 = nn.attention %q, %k, %v scale 0.25 : (!by_head, !by_head, !by_head) -> (!by_head, tensor<2x2x16xf32>)
    %loss = nn.reduce sum %mixed#0 axes [0, 1, 2, 3] : !by_head -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
