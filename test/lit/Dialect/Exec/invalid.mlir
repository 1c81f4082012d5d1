// A rank's program.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

exec.program mesh <data = 2> widths [1] batch 2 learning_rates [] {
  exec.function train {
    // expected-error @+1 {{names @s, which is no state or constant}}
    %0 = exec.global @s : memref<4xf32>
  }
}

// -----

exec.program mesh <data = 2> widths [1] batch 2 learning_rates [] {
  exec.state @s weight "w" : memref<2xf32>
  exec.function train {
    // expected-error @+1 {{takes 16 bytes of @s, which has 8}}
    %0 = exec.global @s : memref<4xf32>
  }
}

// -----

exec.program mesh <data = 2> widths [1] batch 2 learning_rates [] {
  // expected-error @+1 {{that is a dense literal of numbers}}
  exec.constant @c = dense<1> : tensor<2xindex>
  exec.function train {
  }
}

// -----

exec.program mesh <data = 2> widths [1] batch 2 learning_rates [] {
  exec.function train {
    // expected-error @+1 {{must be memref with a static shape and no strides}}
    %0 = exec.buffer : memref<4xf32, strided<[2]>>
  }
}

// -----

exec.program mesh <data = 2> widths [1] batch 2 learning_rates [] {
  exec.function train {
    %0 = exec.buffer : memref<4xf32>
    // expected-error @+1 {{needs static strides from 0 up, and no offset}}
    %1 = exec.view %0 from 0 : memref<4xf32> -> memref<2xf32, strided<[1], offset: 1>>
  }
}

// -----

exec.program mesh <data = 2> widths [1] batch 2 learning_rates [] {
  exec.function train {
    %0 = exec.buffer : memref<4xf32>
    // expected-error @+1 {{reaches from element 1 to 4 of 4}}
    %1 = exec.view %0 from 1 : memref<4xf32> -> memref<2xf32, strided<[3]>>
  }
}

// -----

exec.program mesh <data = 2> widths [1] batch 2 learning_rates [] {
  exec.function train {
    %0 = exec.buffer : memref<4xf32>
    // expected-error @+1 {{names @k, which is no kernel}}
    exec.launch @k tasks 1 (%0) : memref<4xf32>
  }
}

// -----

exec.program mesh <data = 2> widths [1] batch 2 learning_rates [] {
  func.func private @k(index)
  exec.function train {
    %0 = exec.buffer : memref<4xf32>
    // expected-error @+1 {{passes ('memref<4xf32>', 'index') to a kernel that takes ('index')}}
    exec.launch @k tasks 1 (%0) : memref<4xf32>
  }
}

// -----

exec.program mesh <data = 2> widths [1] batch 2 learning_rates [] {
  exec.function train {
    %0 = exec.buffer : memref<4xf32>
    // expected-error @+1 {{must be waited for exactly once}}
    %1 = exec.all_reduce sum over "data" %0 : memref<4xf32>
  }
}

// -----

exec.program mesh <data = 2> widths [1] batch 2 learning_rates [] {
  exec.function train {
    %0 = exec.buffer : memref<4xf32>
    // expected-error @+1 {{needs room for exactly 2 parts}}
    %1 = exec.all_gather over "data" %0 into %0 : memref<4xf32>, memref<4xf32>
    exec.wait %1
  }
}

// -----

exec.program mesh <data = 2> widths [1] batch 2 learning_rates [] {
  exec.function train {
    %0 = exec.buffer : memref<4xf32>
    %1 = exec.buffer : memref<8xf32>
    // expected-error @+1 {{must be waited for exactly once}}
    %2 = exec.all_gather over "data" %0 into %1 : memref<4xf32>, memref<8xf32>
    exec.wait %2
    exec.wait %2
  }
}
