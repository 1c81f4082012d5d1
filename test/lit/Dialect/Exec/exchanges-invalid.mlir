// Exchanges among the ranks of one stage, which has its own width.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

exec.program mesh <data = 1, split = 4> widths [4, 2] batch 2 learning_rates [] {
  exec.function train stage 1 {
    %part = exec.buffer : memref<2xf32>
    %whole = exec.buffer : memref<8xf32>
    // expected-error @+1 {{needs room for exactly 2 parts}}
    %0 = exec.all_gather over "split" %part into %whole : memref<2xf32>, memref<8xf32>
    exec.wait %0
  }
}

// -----

exec.program mesh <data = 1, split = 4> widths [4, 2] batch 2 learning_rates [] {
  exec.function train stage 1 {
    %part = exec.buffer : memref<2xf32>
    %whole = exec.buffer : memref<8xf32>
    // expected-error @+1 {{needs room for exactly 2 parts}}
    %0 = exec.reduce_scatter over "split" %whole into %part : memref<8xf32>, memref<2xf32>
    exec.wait %0
  }
}

// -----

exec.program mesh <data = 1, split = 4> widths [4, 2] batch 2 learning_rates [] {
  exec.function train stage 1 {
    %part = exec.buffer : memref<2xf32>
    %whole = exec.buffer : memref<8xf32>
    // expected-error @+1 {{needs a source and a target of one type}}
    %0 = exec.all_to_all over "split" %whole into %part : memref<8xf32>, memref<2xf32>
    exec.wait %0
  }
}

// -----

exec.program mesh <data = 1, split = 4> widths [4, 2] batch 2 learning_rates [] {
  exec.function train stage 1 {
    %part = exec.buffer : memref<2xf32>
    %whole = exec.buffer : memref<8xf32>
    // expected-error @+1 {{must be waited for exactly once}}
    %0 = exec.all_to_all over "split" %part into %part : memref<2xf32>, memref<2xf32>
  }
}

// -----

exec.program mesh <data = 1, split = 4> widths [4, 2] batch 2 learning_rates [] {
  exec.function train stage 1 {
    %part = exec.buffer : memref<2xf32>
    %whole = exec.buffer : memref<8xf32>
    // expected-error @+1 {{must be waited for exactly once}}
    %0 = exec.reduce_scatter over "data" %part into %part : memref<2xf32>, memref<2xf32>
  }
}
