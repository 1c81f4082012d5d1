// Which algorithm a GPU gets for each attention, and how much workspace.
// RUN: epl-opt %s --cuda-select-attention | FileCheck %s

// GPT-2's gradient fits whole: 384 MiB of scores, and 50 that are linear.
!gpt = tensor<16x12x1024x64xbf16>
!gptLse = tensor<16x12x1024xf32>
// CHECK-LABEL: @gpt2
func.func @gpt2(%x: !gpt, %s: tensor<16x12x1024xi64>, %key: tensor<i64>, %at: tensor<16x12xi64>) {
  // CHECK: {algorithm = "cudnn", heads_at_once = 192 : i64, workspace_bytes = 1048576 : i64}
  %0:2 = nn.attention %x, %x, %x scale 0.125 causal : (!gpt, !gpt, !gpt) -> (!gpt, !gptLse)
  // CHECK: {algorithm = "cudnn", heads_at_once = 192 : i64, workspace_bytes = 454819840 : i64}
  %1:3 = nn.attention_grad %x, %x, %x, %0#0, %0#1, %x scale 0.125 causal
    : (!gpt, !gpt, !gpt, !gpt, !gptLse, !gpt) -> (!gpt, !gpt, !gpt)
  // CHECK-COUNT-3: {algorithm = "fused", workspace_bytes = 0 : i64}
  %2:2 = nn.attention %x, %x, %x scale 0.125 causal left 100 : (!gpt, !gpt, !gpt) -> (!gpt, !gptLse)
  %3:2 = nn.attention %x, %x, %x scale 0.125 segments %s, %s
    : (!gpt, !gpt, !gpt, tensor<16x12x1024xi64>, tensor<16x12x1024xi64>) -> (!gpt, !gptLse)
  %4:2 = nn.attention %x, %x, %x scale 0.125 dropout 0.1(%key, %at)
    : (!gpt, !gpt, !gpt, tensor<i64>, tensor<16x12xi64>) -> (!gpt, !gptLse)
  return
}

// All heads at once would take 4,354 MiB.
!q = tensor<4x32x4096x128xbf16>
!k = tensor<4x8x4096x128xbf16>
// CHECK-LABEL: @llama
// CHECK: {algorithm = "cudnn", heads_at_once = 16 : i64, workspace_bytes = 605290496 : i64}
func.func @llama(%q: !q, %k: !k, %lse: tensor<4x32x4096xf32>) {
  %0:3 = nn.attention_grad %q, %k, %k, %q, %lse, %q scale 0.125 causal
    : (!q, !k, !k, !q, tensor<4x32x4096xf32>, !q) -> (!q, !k, !k)
  return
}

// The gradient of one head would take 2 GiB.
!long = tensor<1x32x32768x128xbf16>
// CHECK-LABEL: @long_rows
// CHECK: algorithm = "cudnn"
// CHECK: {algorithm = "fused", workspace_bytes = 16777216 : i64}
func.func @long_rows(%x: !long) {
  %0:2 = nn.attention %x, %x, %x scale 0.125 causal : (!long, !long, !long) -> (!long, tensor<1x32x32768xf32>)
  %1:3 = nn.attention_grad %x, %x, %x, %0#0, %0#1, %x scale 0.125 causal
    : (!long, !long, !long, !long, tensor<1x32x32768xf32>, !long) -> (!long, !long, !long)
  return
}

!f32 = tensor<1x2x512x64xf32>
!odd = tensor<1x2x512x20xf16>
!wide = tensor<1x2x512x256xf16>
!lse = tensor<1x2x512xf32>
// CHECK-LABEL: @other_heads
// CHECK-COUNT-2: algorithm = "unfused", rows_at_once = 256
// CHECK: algorithm = "fused"
func.func @other_heads(%a: !f32, %b: !odd, %c: !wide) {
  %0:2 = nn.attention %a, %a, %a scale 0.125 : (!f32, !f32, !f32) -> (!f32, !lse)
  %1:2 = nn.attention %b, %b, %b scale 0.125 : (!odd, !odd, !odd) -> (!odd, !lse)
  %2:2 = nn.attention %c, %c, %c scale 0.125 : (!wide, !wide, !wide) -> (!wide, !lse)
  return
}
