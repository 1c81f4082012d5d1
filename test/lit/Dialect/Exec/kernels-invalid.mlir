// Nests and fusions.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

exec.program mesh <data = 1> widths [1] batch 1 learning_rates [] {
  exec.function train {
    %b = exec.buffer : memref<8xf32>
    // expected-error @+1 {{has no serial counter if it assigns}}
    exec.nest assign parallel 8 serial 2 {
      %0 = exec.load %b[0 + i mod 8] : memref<8xf32> -> f32
      exec.store %0, %b[0 + i mod 8] : f32, memref<8xf32>
    }
  }
}

// -----

exec.program mesh <data = 1> widths [1] batch 1 learning_rates [] {
  exec.function train {
    %b = exec.buffer : memref<8xf32>
    // expected-error @+1 {{needs a store}}
    exec.nest assign parallel 8 {
      %0 = exec.load %b[0 + i mod 8] : memref<8xf32> -> f32
    }
  }
}

// -----

exec.program mesh <data = 1> widths [1] batch 1 learning_rates [] {
  exec.function train {
    %b = exec.buffer : memref<8xf32>
    exec.nest assign parallel 8 {
      // expected-error @+1 {{with positive divisors and extents}}
      %0 = exec.load %b[0 + i mod 0] : memref<8xf32> -> f32
      exec.store %0, %b[0 + i mod 8] : f32, memref<8xf32>
    }
  }
}

// -----

exec.program mesh <data = 1> widths [1] batch 1 learning_rates [] {
  exec.function train {
    %b = exec.buffer : memref<8xf32>
    exec.nest assign parallel 8 {
      %0 = exec.load %b[0 + i mod 8] : memref<8xf32> -> f32
      %1 = arith.constant true
      // expected-error @+1 {{may have a condition only in a scatter}}
      exec.store %0, %b[0 + i mod 8] if %1 : f32, memref<8xf32>
    }
  }
}

// -----

exec.program mesh <data = 1> widths [1] batch 1 learning_rates [] {
  exec.function train {
    %b = exec.buffer : memref<8xf32>
    exec.nest assign parallel 8 {
      %0 = exec.load %b[0 + i mod 8] : memref<8xf32> -> f32
      // expected-error @+1 {{needs an assign nest over whole rows}}
      exec.sum_columns %0, %b columns 3 chunk 2 : memref<8xf32>
    }
  }
}

// -----

exec.program mesh <data = 1> widths [1] batch 1 learning_rates [] {
  exec.function train {
    %b = exec.buffer : memref<8xf32>
    // expected-error @+1 {{takes nests whose parallel counters its tasks divide}}
    exec.fusion tasks 3 {
      exec.nest assign parallel 8 {
        %0 = exec.load %b[0 + i mod 8] : memref<8xf32> -> f32
        exec.store %0, %b[0 + i mod 8] : f32, memref<8xf32>
      }
    }
  }
}
