// A transfer becomes a send, as soon as the value is made, and a receive.
// RUN: epl-opt %s --split-input-file --epl-outline-stages | FileCheck %s --implicit-check-not=epl.transfer --implicit-check-not=epl.place

// CHECK-LABEL: epl.function train {
// CHECK: %[[H:.*]] = nn.tanh
// CHECK-NEXT: epl.send %[[H]] to 1 tag 0
// CHECK-NEXT: nn.exp
// CHECK-NEXT: %[[LOSS:.*]] = epl.receive from 1 tag 1 : tensor<f32>
// CHECK-NEXT: epl.output "loss" %[[LOSS]]
// CHECK-LABEL: epl.function train stage 1 {
// CHECK-NEXT: %[[THERE:.*]] = epl.receive from 0 tag 0 : tensor<4x6xf32>
// CHECK-NEXT: %[[SUM:.*]] = nn.reduce sum %[[THERE]]
// CHECK-NEXT: epl.send %[[SUM]] to 0 tag 1
epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    %h = nn.tanh %x : tensor<4x6xf32>
    %later = nn.exp %x : tensor<4x6xf32>
    %there = epl.transfer %h {epl.place = #epl.place<chunk = 1>} : tensor<4x6xf32>
    %sum = nn.reduce sum %there axes [0, 1] {epl.place = #epl.place<chunk = 1>} : tensor<4x6xf32> -> tensor<f32>
    %back = epl.transfer %sum {epl.place = #epl.place<>} : tensor<f32>
    epl.output "loss" %back : tensor<f32>
  }
}
