// What a micro-batch carries between sections lies in a frame, with one copy for each slot.
// RUN: epl-opt %s --exec-plan-memory | FileCheck %s

// Stage 0 has 64 bytes of state, 1024 + 512 outside the frame, and 2 slots of 256 + 128. Stage 1 has only its state.
// CHECK: arena [2368, 128]
// CHECK: exec.state @a {{.*}} at 0
// CHECK: exec.state @b {{.*}} stage 1 at 0
// CHECK: frame [1600, 384]
// CHECK-NEXT: exec.buffer at 64 : memref<256xf32>
// CHECK-NEXT: exec.buffer at 1088 : memref<128xf32>
// CHECK-NEXT: exec.buffer at 1600 : memref<64xf32>
// CHECK-NEXT: exec.buffer at 1856 : memref<32xf32>
// CHECK-NEXT: exec.buffer at 1088 : memref<16xf32>
exec.program mesh <data = 1, micro = 2> widths [1, 1] batch 2 learning_rates [] {
  exec.state @a weight "a" : memref<16xf32>
  exec.state @b weight "b" : memref<32xf32> stage 1
  func.func private @from256to128(memref<256xf32>, memref<128xf32>, index)
  func.func private @from128to32(memref<128xf32>, memref<32xf32>, index)
  func.func private @from128to64(memref<128xf32>, memref<64xf32>, index)
  func.func private @from64to16(memref<64xf32>, memref<16xf32>, index)
  exec.function train schedule [0, 0, 0, 1, 0, 0, 1, 1, 1, 2, 0, 0, 2, 1, 1, 3, 0, 0] {
    // Last used in the forward section, but the next micro-batch needs it again.
    %prepared = exec.buffer : memref<256xf32>
    %scratch = exec.buffer : memref<128xf32>
    %kept = exec.buffer : memref<64xf32>
    %sent = exec.buffer : memref<32xf32>
    %later = exec.buffer : memref<16xf32>
    exec.section
    exec.input "x" %prepared : memref<256xf32>
    exec.section
    exec.launch @from256to128 tasks 1 (%prepared, %scratch) : memref<256xf32>, memref<128xf32>
    exec.launch @from128to32 tasks 1 (%scratch, %sent) : memref<128xf32>, memref<32xf32>
    exec.send %sent peer 1 tag 0 : memref<32xf32>
    exec.launch @from128to64 tasks 1 (%scratch, %kept) : memref<128xf32>, memref<64xf32>
    exec.section
    exec.launch @from64to16 tasks 1 (%kept, %later) : memref<64xf32>, memref<16xf32>
    exec.section
  }
}
