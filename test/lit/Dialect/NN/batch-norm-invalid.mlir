// RUN: epl-opt %s --split-input-file --verify-diagnostics

%x = nn.constant dense<1.0> : tensor<3xf32>
// expected-error @+1 {{needs rows and channels}}
%0:3 = nn.batch_norm %x, %x epsilon 0.1 : tensor<3xf32>, tensor<3xf32>

// -----

%x = nn.constant dense<1.0> : tensor<4x3xf32>
%w = nn.constant dense<1.0> : tensor<3xf32>
// expected-error @+1 {{needs an epsilon that is finite and not negative}}
%0:3 = nn.batch_norm %x, %w epsilon -0.1 : tensor<4x3xf32>, tensor<3xf32>

// -----

%x = nn.constant dense<1.0> : tensor<4x3xf32>
%w = nn.constant dense<1.0> : tensor<3xf32>
// expected-error @+1 {{cannot divide 4 rows into 4 runs with two values for each channel}}
%0:3 = nn.batch_norm %x, %w epsilon 0.1 runs 4 : tensor<4x3xf32>, tensor<3xf32>

// -----

%x = nn.constant dense<1.0> : tensor<4x3xf32>
%w = nn.constant dense<1.0> : tensor<4xf32>
// expected-error @+1 {{weight}}
%0:3 = nn.batch_norm %x, %w epsilon 0.1 : tensor<4x3xf32>, tensor<4xf32>
