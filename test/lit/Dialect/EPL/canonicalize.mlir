// A device's part of a uniform constant is a smaller constant.
// RUN: epl-opt %s --canonicalize | FileCheck %s

// CHECK: %[[PART:.*]] = nn.constant dense<5.000000e+00> : tensor<2xf32>
// CHECK: %[[OTHER:.*]] = epl.shard
// CHECK: epl.output "uniform" %[[PART]]
// CHECK: epl.output "varied" %[[OTHER]]
epl.model version 1 form local mesh <data = 2> {
  epl.function train {
    %0 = nn.constant dense<5.0> : tensor<4xf32>
    %1 = nn.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
    %2 = epl.shard over "data" %0 dim 0 : tensor<4xf32> -> tensor<2xf32>
    %3 = epl.shard over "data" %1 dim 0 : tensor<4xf32> -> tensor<2xf32>
    epl.output "uniform" %2 : tensor<2xf32>
    epl.output "varied" %3 : tensor<2xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
