// A value crosses once, past any stage that does not use it. Each stage makes its own constants and inputs.
// RUN: epl-opt %s --split-input-file --epl-insert-transfers | FileCheck %s --implicit-check-not=epl.transfer

// CHECK: %[[H:.*]] = nn.add
// CHECK: %[[SENT:.*]] = epl.transfer %[[H]] {epl.place = #epl.place<chunk = 2>}
// CHECK: %[[ONE:.*]] = nn.constant {epl.place = #epl.place<chunk = 2>}
// CHECK: nn.mul %[[SENT]], %[[ONE]]
// CHECK: nn.sub %{{.*}}, %[[SENT]]
// CHECK: %[[X:.*]] = epl.input "x" {epl.place = #epl.place<chunk = 2>}
// CHECK: nn.div %{{.*}}, %[[X]]
// CHECK: %[[LOSS:.*]] = epl.transfer %{{.*}} {epl.place = #epl.place<>}
// CHECK: epl.output "loss" %[[LOSS]] {epl.place = #epl.place<>}
epl.model version 1 form global mesh <data = 1> widths [1, 1, 1] splits [false, false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    %one = nn.constant dense<1.0> : tensor<4x6xf32>
    %h = nn.add %x, %one : tensor<4x6xf32>
    %a = nn.mul %h, %one {epl.place = #epl.place<chunk = 2>} : tensor<4x6xf32>
    %b = nn.sub %a, %h {epl.place = #epl.place<chunk = 2>} : tensor<4x6xf32>
    %c = nn.div %b, %x {epl.place = #epl.place<chunk = 2>} : tensor<4x6xf32>
    %loss = nn.reduce sum %c axes [0, 1] {epl.place = #epl.place<chunk = 2>} : tensor<4x6xf32> -> tensor<f32>
    epl.output "loss" %loss {epl.place = #epl.place<chunk = 2>} : tensor<f32>
  }
}
