// A weight that two stages use travels once a step, and so does its gradient, however many micro-batches there are.
// RUN: epl-opt %s --parallelize="pipeline.num_micro_batch=4" --verify-diagnostics | sed '/function evaluate/,$d' \
// RUN:   | FileCheck %s --implicit-check-not=epl.send --implicit-check-not=epl.parameter

// CHECK: epl.parameter @table
// CHECK-LABEL: epl.function train {
// CHECK: epl.section prologue
// CHECK: epl.send {{.*}} : tensor<32x16xf32>
// CHECK: epl.section forward
// CHECK: epl.send {{.*}} : tensor<2x16xf32>
// CHECK: epl.section backward
// CHECK: epl.accumulate sum {{.*}} : tensor<32x16xf32>
// CHECK: epl.section update
// CHECK: %[[OTHER:.*]] = epl.receive {{.*}} : tensor<32x16xf32>
// CHECK: nn.add {{.*}}%[[OTHER]]
// CHECK-LABEL: epl.function train stage 1 {
// CHECK: epl.section backward
// CHECK: epl.send {{.*}} : tensor<2x16xf32>
// CHECK: %[[SUM:.*]] = epl.accumulate sum {{.*}} : tensor<32x16xf32>
// CHECK: epl.section update
// CHECK: epl.send {{.*}} : tensor<f32>
// CHECK: epl.send %[[SUM]]
epl.model version 1 {
  epl.parameter @table : tensor<32x16xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {}
  epl.function train {
    %ids = epl.input "ids" : tensor<8xi64>
    %table = epl.read @table : tensor<32x16xf32>
    %h = epl.replicate(1) -> tensor<8x16xf32> {
      %0 = nn.gather %table[%ids] axis 0 : (tensor<32x16xf32>, tensor<8xi64>) -> tensor<8x16xf32>
      epl.yield %0 : tensor<8x16xf32>
    }
    %loss = epl.replicate(1) -> tensor<f32> {
      %logits = nn.contract "bd,vd->bv" %h, %table : (tensor<8x16xf32>, tensor<32x16xf32>) -> tensor<8x32xf32>
      %each, %lse = nn.cross_entropy %logits, %ids : tensor<8x32xf32>, tensor<8xi64> -> tensor<8xf32>
      %0 = nn.reduce mean %each axes [0] : tensor<8xf32> -> tensor<f32>
      epl.yield %0 : tensor<f32>
    }
    epl.output "loss" %loss : tensor<f32>
  }
}
