// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

!v = memref<2x4xf32, strided<[4, 1]>>
exec.program mesh <data = 1> widths [1] batch 1 learning_rates [] {
  exec.function train {
    %b = exec.buffer : memref<8xf32>
    %v = exec.view %b from 0 : memref<8xf32> -> !v
    // expected-error @+1 {{has the unknown epilogue 'silu'}}
    exec.matmul {epilogue = "silu"} ins(%v, %v : !v, !v) outs(%v : !v)
  }
}

// -----

!v = memref<2x4xf32, strided<[4, 1]>>
exec.program mesh <data = 1> widths [1] batch 1 learning_rates [] {
  exec.function train {
    %b = exec.buffer : memref<8xf32>
    %v = exec.view %b from 0 : memref<8xf32> -> !v
    // expected-error @+1 {{needs 3 inputs and 1 outputs}}
    exec.matmul {has_bias = true} ins(%v, %v : !v, !v) outs(%v : !v)
  }
}

// -----

!v = memref<2x4xf32, strided<[4, 1]>>
exec.program mesh <data = 1> widths [1] batch 1 learning_rates [] {
  exec.function train {
    %b = exec.buffer : memref<8xf32>
    %v = exec.view %b from 0 : memref<8xf32> -> !v
    // expected-error @+1 {{needs matrices of M x K, K x N and M x N}}
    exec.matmul ins(%v, %v : !v, !v) outs(%v : !v)
  }
}

// -----

!v = memref<2x4xf32, strided<[4, 1]>>
exec.program mesh <data = 1> widths [1] batch 1 learning_rates [] {
  exec.function train {
    %b = exec.buffer : memref<8xf32>
    %v = exec.view %b from 0 : memref<8xf32> -> !v
    // expected-error @+1 {{needs views of rank 3}}
    exec.conv {dilations = array<i64: 1>, groups = 1, high = array<i64: 0>, low = array<i64: 0>, strides = array<i64: 1>} ins(%v, %v : !v, !v) outs(%v : !v)
  }
}

// -----

!v = memref<2x4xf32, strided<[4, 1]>>
exec.program mesh <data = 1> widths [1] batch 1 learning_rates [] {
  exec.function train {
    %b = exec.buffer : memref<8xf32>
    %v = exec.view %b from 0 : memref<8xf32> -> !v
    // expected-error @+1 {{needs 3 inputs and 2 outputs}}
    exec.attention {causal = true, dropout = 0.0, has_bias = false, scale = 1.0} ins(%v, %v : !v, !v) outs(%v : !v)
  }
}
