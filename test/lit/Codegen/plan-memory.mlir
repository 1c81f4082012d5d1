// Buffers share the arena exactly when their lifetimes do not meet.
// RUN: epl-opt %s --split-input-file --exec-plan-memory | FileCheck %s

// State and constants come first, on cache lines; the functions share the rest.
// CHECK-LABEL: exec.program
// CHECK-SAME: arena [640]
// CHECK: exec.state {{.*}} at 0
// CHECK: exec.constant @c at 128
// CHECK: exec.buffer at 192 : memref<64xf32>
// CHECK: exec.buffer at 448 : memref<48xf32>
// CHECK: exec.buffer at 192 : memref<32xf32>
// CHECK: exec.function evaluate
// CHECK: exec.buffer at 192 : memref<1xf32>
exec.program mesh <data = 1> widths [1] batch 1 learning_rates [] {
  exec.state @s weight "w" : memref<17xf32>
  exec.constant @c = dense<[1, 2]> : tensor<2xi64>
  func.func private @from64to48(memref<64xf32>, memref<48xf32>, index)
  func.func private @from48to32(memref<48xf32>, memref<32xf32>, index)
  exec.function train {
    %0 = exec.buffer : memref<64xf32>
    %1 = exec.buffer : memref<48xf32>
    %2 = exec.buffer : memref<32xf32>
    exec.launch @from64to48 tasks 1 (%0, %1) : memref<64xf32>, memref<48xf32>
    exec.launch @from48to32 tasks 1 (%1, %2) : memref<48xf32>, memref<32xf32>
  }
  exec.function evaluate {
    %0 = exec.buffer : memref<1xf32>
    exec.output "loss" %0 : memref<1xf32>
  }
}

// -----

// An output lasts to the end, a transfer until its wait, and an input from the start.
// CHECK-LABEL: exec.program
// CHECK: exec.buffer at 0
// CHECK: exec.buffer at 64
// CHECK: exec.buffer at 128
// CHECK: exec.buffer at 192
exec.program mesh <data = 2> widths [1] batch 2 learning_rates [] {
  func.func private @from16to16(memref<16xf32>, memref<16xf32>, index)
  exec.function train {
    %output = exec.buffer : memref<16xf32>
    %sent = exec.buffer : memref<16xf32>
    %scratch = exec.buffer : memref<16xf32>
    %input = exec.buffer : memref<16xf32>
    exec.key stream 0 into %output : memref<16xf32>
    exec.output "y" %output : memref<16xf32>
    %part = exec.view %sent from 8 : memref<16xf32> -> memref<8xf32>
    %event = exec.all_reduce sum over "data" %part : memref<8xf32>
    exec.launch @from16to16 tasks 1 (%scratch, %scratch) : memref<16xf32>, memref<16xf32>
    exec.wait %event
    exec.input "x" %input : memref<16xf32>
    exec.check_indices "x" %input below 2 : memref<16xf32>
  }
}
