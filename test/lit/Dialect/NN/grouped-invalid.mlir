// Grouped matmuls, sorts, and the exchanges and calls that they become.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

%x = nn.constant dense<1.0> : tensor<4x3xf32>
%g = nn.constant dense<0> : tensor<4xi64>
// expected-error @+1 {{needs rows of rank 2 and matrices of rank 3}}
%0 = nn.grouped_matmul %x, %x by %g : (tensor<4x3xf32>, tensor<4x3xf32>, tensor<4xi64>) -> tensor<4x3xf32>

// -----

%x = nn.constant dense<1.0> : tensor<4x3xf32>
%w = nn.constant dense<1.0> : tensor<2x3x5xf32>
%g = nn.constant dense<0> : tensor<4xi64>
// expected-error @+1 {{rows}}
%0 = nn.grouped_matmul %x, %w by %g transposed : (tensor<4x3xf32>, tensor<2x3x5xf32>, tensor<4xi64>) -> tensor<4x3xf32>

// -----

%x = nn.constant dense<1.0> : tensor<4x3xf32>
%g = nn.constant dense<0> : tensor<4xi64>
// expected-error @+1 {{groups}}
%0 = nn.grouped_outer %x, %x by %g sorted 4 : (tensor<4x3xf32>, tensor<4x3xf32>, tensor<4xi64>) -> tensor<2x3x3xf32>

// -----

%x = nn.constant dense<1.0> : tensor<4x3xf32>
%g = nn.constant dense<0> : tensor<4xi64>
// expected-error @+1 {{right rows}}
%0 = nn.grouped_outer %x, %x by %g : (tensor<4x3xf32>, tensor<4x3xf32>, tensor<4xi64>) -> tensor<2x3x5xf32>

// -----

%x = nn.constant dense<1.0> : tensor<f32>
// expected-error @+1 {{needs an axis to sort along}}
%0:2 = nn.argsort %x : tensor<f32> -> tensor<i64>

// -----

// expected-error @+1 {{needs the axes expert and expert_data to divide data}}
epl.model version 1 form local mesh <data = 4, expert = 2> {
}

// -----

epl.model version 1 form local mesh <data = 2, expert = 2> {
  // expected-error @+1 {{has no dimension for the experts to divide}}
  epl.parameter @w : tensor<f32> {epl.by_expert}
}

// -----

epl.model version 1 form local mesh <data = 2, expert = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<4x3xf32>
    %counts = nn.constant dense<1> : tensor<2x3xi64>
    // expected-error @+1 {{needs counts with a row for each of 2 devices, and as many groups for each}}
    %0 = epl.exchange_rows over "expert" %x by %counts : (tensor<4x3xf32>, tensor<2x3xi64>) -> tensor<8x3xf32>
  }
}

// -----

epl.model version 1 form local mesh <data = 2, expert = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<4x3xf32>
    %counts = nn.constant dense<1> : tensor<2x4xi64>
    // expected-error @+1 {{needs room for the rows of all 2 devices}}
    %0 = epl.exchange_rows over "expert" %x by %counts : (tensor<4x3xf32>, tensor<2x4xi64>) -> tensor<4x3xf32>
  }
}

// -----

exec.program mesh <data = 1> widths [1] batch 2 learning_rates [] {
  exec.function train {
    %a = exec.buffer : memref<4x4xf32>
    %sizes = exec.buffer : memref<2xi64>
    // expected-error @+1 {{needs a matrix and a size for each group}}
    exec.grouped_matmul ins(%a, %a, %sizes : memref<4x4xf32>, memref<4x4xf32>, memref<2xi64>) outs(%a : memref<4x4xf32>)
  }
}
