// Evaluation gives the sums behind its outputs, for the runtime to combine.
// RUN: epl-opt %s --epl-mask-padding | FileCheck %s

// The mean, and the sum in a collection of means, need no total.
// CHECK: epl.totals = {
// CHECK-SAME: byLength = ["div", ["div", ["sum", "epl.part.0"], 4.000000e+00], ["batches"]],
// CHECK-SAME: loss = ["div", ["sum", "epl.part.0"], ["sum", "epl.part.1"]],
// CHECK-SAME: root = ["sqrt", ["mean", "epl.part.2"]],
// CHECK-SAME: worst = ["largest", "epl.part.3"]}
// CHECK: epl.function evaluate padded
// CHECK: %[[SUM:.*]] = nn.reduce sum
// CHECK: %[[COUNT:.*]] = nn.reduce sum
// CHECK: %[[MEAN:.*]] = nn.reduce mean
// CHECK: %[[REAL:.*]] = nn.mul %[[MEAN]]
// CHECK: epl.output "epl.part.0" %[[SUM]]
// CHECK: epl.output "epl.part.1" %[[COUNT]]
// CHECK: epl.output "epl.part.2" %[[REAL]]
// CHECK-NOT: epl.part.4
epl.model version 1 attributes {epl.collections = {collected = "mean"}} {
  epl.function train {
    %0 = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
  }
  epl.function evaluate {
    %x = epl.input "x" : tensor<4xf32>
    %counted = epl.input "counted" : tensor<4xf32>
    %sum = nn.reduce sum %x axes [0] : tensor<4xf32> -> tensor<f32>
    %count = nn.reduce sum %counted axes [0] : tensor<4xf32> -> tensor<f32>
    %mean = nn.reduce mean %x axes [0] : tensor<4xf32> -> tensor<f32>
    %worst = nn.reduce max %x axes [0] : tensor<4xf32> -> tensor<f32>
    %loss = nn.div %sum, %count : tensor<f32>
    %root = nn.sqrt %mean : tensor<f32>
    %length = nn.constant dense<4.0> : tensor<f32>
    %byLength = nn.div %sum, %length : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
    epl.output "root" %root : tensor<f32>
    epl.output "worst" %worst : tensor<f32>
    epl.output "byLength" %byLength : tensor<f32>
    epl.output "mean" %mean : tensor<f32>
    epl.output "collected" %sum : tensor<f32>
  }
}
