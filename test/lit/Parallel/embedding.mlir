// A table is divided by vocabulary, and neither it nor its gradient travels.
// RUN: epl-opt %s --parallelize="split.device_count=2" --verify-diagnostics | sed '/function evaluate/,$d' \
// RUN:   | FileCheck %s --implicit-check-not=epl.all_ --implicit-check-not=epl.reduce_scatter

// CHECK: @table : tensor<2048x16xf32> {{.*}} shard [0, 1, 4096]
// CHECK: nn.in_range "index" %{{.*}} below 4096
// CHECK: %[[ROWS:.*]] = nn.gather {{.*}} : (tensor<2048x16xf32>,
// CHECK: %[[OWN:.*]] = nn.select %{{.*}}, %[[ROWS]],
// CHECK: epl.all_reduce sum over "split" %[[OWN]] : tensor<4x8x16xf32>
// CHECK: epl.all_reduce {{.*}} : tensor<f32>
// CHECK: epl.all_reduce {{.*}} : tensor<4x8x16xf32>
// CHECK: nn.scatter_add {{.*}} -> tensor<2048x16xf32>
epl.model version 1 {
  epl.parameter @table : tensor<4096x16xf32> init normal(0.0, 0.1)
  epl.parameter @up : tensor<16x256xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {}
  epl.function train {
    %ids = epl.input "ids" : tensor<4x8xi64>
    %table = epl.read @table : tensor<4096x16xf32>
    %h = nn.gather %table[%ids] axis 0 : (tensor<4096x16xf32>, tensor<4x8xi64>) -> tensor<4x8x16xf32>
    %y, %scale = nn.norm rms %h axis 2 epsilon 1.0e-5 : tensor<4x8x16xf32> -> tensor<4x8x16xf32>, tensor<4x8xf32>
    %up = epl.read @up : tensor<16x256xf32>
    %u = nn.contract "btd,df->btf" %y, %up : (tensor<4x8x16xf32>, tensor<16x256xf32>) -> tensor<4x8x256xf32>
    %g = nn.tanh %u : tensor<4x8x256xf32>
    %loss = nn.reduce mean %g axes [0, 1, 2] : tensor<4x8x256xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
