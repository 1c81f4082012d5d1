// RUN: split-file %s %t
// RUN: epl-opt %t/square.mlir --epl-configure="devices=2 pipeline.num_micro_batch=2 batch_statistics=local" \
// RUN:   --epl-divide-statistics | FileCheck %s
// RUN: not epl-opt %t/square.mlir --parallelize="pipeline.num_micro_batch=2" 2>&1 | FileCheck %s --check-prefix=GLOBAL
// RUN: not epl-opt %t/norm.mlir --parallelize="devices=2 batch_statistics=local" 2>&1 | FileCheck %s --check-prefix=NORM

// CHECK: %[[SUMS:.*]] = nn.reduce sum %{{.*}} axes [1] : tensor<4x2x3xf32> -> tensor<4x3xf32>
// CHECK: %[[RUNS:.*]] = nn.constant dense<4.0
// CHECK: %[[SCALED:.*]] = nn.mul %[[SUMS]], %[[RUNS]]
// CHECK: %[[SQUARES:.*]] = nn.mul %[[SCALED]], %[[SCALED]]
// CHECK: nn.reduce mean %[[SQUARES]] axes [0] : tensor<4x3xf32> -> tensor<3xf32>

// GLOBAL: error: nn.reduce needs the whole batch, but pipeline.num_micro_batch=2 divides it
// GLOBAL: note: or set batch_statistics=local to take this statistic on each shard and micro-batch alone

// NORM: error: batch_statistics=local cannot take this nn.norm for each shard and micro-batch alone

//--- square.mlir
epl.model version 1 {
  epl.parameter @w : tensor<4x3xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {lr = 0.1}
  epl.function train {
    %x = epl.input "x" : tensor<8x4xf32>
    %w = epl.read @w : tensor<4x3xf32>
    %0 = nn.contract "bi,io->bo" %x, %w : (tensor<8x4xf32>, tensor<4x3xf32>) -> tensor<8x3xf32>
    %1 = nn.reduce sum %0 axes [0] : tensor<8x3xf32> -> tensor<3xf32>
    %2 = nn.mul %1, %1 : tensor<3xf32>
    %loss = nn.reduce sum %2 axes [0] : tensor<3xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

//--- norm.mlir
epl.model version 1 {
  epl.parameter @w : tensor<4x3xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {lr = 0.1}
  epl.function train {
    %x = epl.input "x" : tensor<8x4xf32>
    %w = epl.read @w : tensor<4x3xf32>
    %0 = nn.contract "bi,io->bo" %x, %w : (tensor<8x4xf32>, tensor<4x3xf32>) -> tensor<8x3xf32>
    %1 = nn.reduce sum %0 axes [0] : tensor<8x3xf32> -> tensor<3xf32>
    %2, %scale = nn.norm rms %1 axis 0 epsilon 0.1 : tensor<3xf32> -> tensor<3xf32>, tensor<f32>
    %loss = nn.reduce sum %2 axes [0] : tensor<3xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
