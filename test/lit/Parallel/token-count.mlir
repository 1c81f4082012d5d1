// The real tokens of the whole batch are counted before the first micro-batch, and each divides by that count.
// RUN: epl-opt %s --parallelize="pipeline.num_micro_batch=4" --verify-diagnostics | sed '/function evaluate/,$d' \
// RUN:   | FileCheck %s --implicit-check-not=epl.all_ --implicit-check-not=epl.reduce_scatter

// CHECK: epl.section prologue
// CHECK: %[[MASK:.*]] = epl.input "mask" : tensor<8x6xf32>
// CHECK: %[[TOKENS:.*]] = nn.reduce sum %[[MASK]]
// CHECK: epl.section forward
// CHECK: %[[TOTAL:.*]] = nn.reduce sum {{.*}} : tensor<2x6xf32>
// CHECK: %[[SHARE:.*]] = nn.div %[[TOTAL]], %[[TOKENS]]
// CHECK: %[[LOSS:.*]] = epl.accumulate sum %[[SHARE]]
// CHECK: epl.section update
// CHECK: epl.output "loss" %[[LOSS]]
epl.model version 1 {
  epl.parameter @w : tensor<16xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<8x6x16xf32>
    %mask = epl.input "mask" : tensor<8x6xf32>
    %w = epl.read @w : tensor<16xf32>
    %each = nn.contract "btd,d->bt" %x, %w : (tensor<8x6x16xf32>, tensor<16xf32>) -> tensor<8x6xf32>
    %errors = nn.mul %each, %each : tensor<8x6xf32>
    %real = nn.mul %errors, %mask : tensor<8x6xf32>
    %total = nn.reduce sum %real axes [0, 1] : tensor<8x6xf32> -> tensor<f32>
    %tokens = nn.reduce sum %mask axes [0, 1] : tensor<8x6xf32> -> tensor<f32>
    %loss = nn.div %total, %tokens : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
