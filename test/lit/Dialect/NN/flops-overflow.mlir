// RUN: epl-opt %s --verify-diagnostics

%x = nn.constant dense<1.0> : tensor<16777216x16777216xf32>
// expected-error @+1 {{takes 2^63 FLOPs or more}}
%0 = nn.contract "ik,kj->ij" %x, %x : (tensor<16777216x16777216xf32>, tensor<16777216x16777216xf32>) -> tensor<16777216x16777216xf32>
