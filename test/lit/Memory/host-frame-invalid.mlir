// RUN: epl-opt %s --exec-plan-memory --verify-diagnostics

exec.program mesh <data = 1, micro = 2> widths [1] batch 2 learning_rates [] {
  exec.function train schedule [0, 0, 0, 1, 0, 0, 2, 0, 0, 3, 0, 0] {
    exec.section
    exec.section
    // expected-error @+1 {{host memory cannot carry a micro-batch from one section to another}}
    %0 = exec.buffer : memref<1xi64, "host">
    exec.key stream 0 into %0 : memref<1xi64, "host">
    exec.section
    exec.key stream 0 into %0 : memref<1xi64, "host">
    exec.section
  }
}
