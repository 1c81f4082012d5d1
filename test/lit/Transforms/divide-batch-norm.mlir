// Local statistics need no collective in the forward pass, and go with micro-batches.
// RUN: epl-opt %s --epl-configure="devices=2 pipeline.num_micro_batch=2 batch_norm.statistics=local" \
// RUN:   --epl-derive-evaluation --epl-divide-batch-norm | FileCheck %s
// RUN: epl-opt %s --parallelize="devices=2 batch_norm.statistics=local" | FileCheck %s --check-prefix=LOCAL
// RUN: not epl-opt %s --parallelize="pipeline.num_micro_batch=4" 2>&1 | FileCheck %s --check-prefix=MICRO
// RUN: not epl-opt %s --parallelize="devices=8 batch_norm.statistics=local" 2>&1 | FileCheck %s --check-prefix=FEW

// CHECK: function train
// CHECK: nn.batch_norm {{.*}} runs 4
// CHECK: function evaluate
// CHECK-NOT: runs

// LOCAL: function train
// LOCAL-NOT: epl.all_
// LOCAL: nn.tanh {{.*}} tensor<4x3xf32>

// MICRO: error: batch norm needs the whole batch, but pipeline.num_micro_batch=4 divides it
// MICRO: note: set batch_norm.statistics=local to normalise each micro-batch alone

// FEW: error: batch_norm.statistics=local needs 8 equal runs of this batch norm's 8 rows, each with two values
epl.model version 1 {
  epl.parameter @w : tensor<3x3xf32> init normal(0.0, 1.0)
  epl.parameter @scale : tensor<3xf32> init constant(1.0)
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<8x3xf32>
    %w = epl.read @w : tensor<3x3xf32>
    %scale = epl.read @scale : tensor<3xf32>
    %h = nn.contract "bi,io->bo" %x, %w : (tensor<8x3xf32>, tensor<3x3xf32>) -> tensor<8x3xf32>
    %n, %mean, %variance = nn.batch_norm %h, %scale epsilon 1.0e-5 : tensor<8x3xf32>, tensor<3xf32>
    %y = nn.tanh %n : tensor<8x3xf32>
    %loss = nn.reduce mean %y axes [0, 1] : tensor<8x3xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
