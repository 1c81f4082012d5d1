// A custom update joins the training function, and ZeRO runs it on shards.
// RUN: epl-opt %s --epl-differentiate | FileCheck %s --implicit-check-not=epl.update
// RUN: epl-opt %s --parallelize="devices=2 zero.level=v1" | FileCheck %s --check-prefix=ZERO

// CHECK: %[[GRADIENT:.*]] = epl.gradient @w
// CHECK: %[[SQUARE:.*]] = nn.mul %[[GRADIENT]], %[[GRADIENT]]
// CHECK: %[[SUM:.*]] = nn.add %{{.*}}, %[[SQUARE]]
// CHECK: epl.write @sum, %[[SUM]]
// CHECK: epl.write @w

// ZERO: epl.parameter @sum : tensor<2xf32>
// ZERO: epl.reduce_scatter
// ZERO: nn.sqrt %{{.*}} : tensor<2xf32>
// ZERO: epl.all_gather
epl.model version 1 {
  epl.parameter @w : tensor<4xf32> init constant(1.0)
  epl.parameter @sum : tensor<4xf32> role optimizer init constant(0.1)
  epl.optimizer custom {lr = 0.5} for [@w]
  epl.update {
    %w = epl.read @w : tensor<4xf32>
    %g = epl.read_gradient @w : tensor<4xf32>
    %old = epl.read @sum : tensor<4xf32>
    %square = nn.mul %g, %g : tensor<4xf32>
    %sum = nn.add %old, %square : tensor<4xf32>
    %root = nn.sqrt %sum : tensor<4xf32>
    %direction = nn.div %g, %root : tensor<4xf32>
    %rate = epl.run_value learning_rate : tensor<f32>
    %rates = nn.broadcast %rate dims [] : tensor<f32> -> tensor<4xf32>
    %step = nn.mul %direction, %rates : tensor<4xf32>
    %new = nn.sub %w, %step : tensor<4xf32>
    epl.write @sum, %sum : tensor<4xf32>
    epl.write @w, %new : tensor<4xf32>
  }
  epl.function train {
    %x = epl.input "x" : tensor<2x4xf32>
    %w = epl.read @w : tensor<4xf32>
    %y = nn.contract "bi,i->b" %x, %w : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2xf32>
    %loss = nn.reduce mean %y axes [0] : tensor<2xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
