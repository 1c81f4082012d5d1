// Along the split axis a part is rounded up, and its excess is masked before a reduction.
// RUN: epl-opt %s --split-input-file --epl-localize | FileCheck %s

// CHECK-LABEL: epl.parameter @w : tensor<3xf32> shard [0, 1, 10]
// CHECK: %[[W:.*]] = epl.read @w : tensor<3xf32>
// CHECK: epl.run_value rank index 1
// CHECK: %[[REAL:.*]] = nn.compare lt
// CHECK: %[[NOTHING:.*]] = nn.constant dense<0.000000e+00> : tensor<3xf32>
// CHECK: %[[MASKED:.*]] = nn.select %[[REAL]], %[[W]], %[[NOTHING]]
// CHECK: nn.reduce sum %[[MASKED]]
epl.model version 1 form local mesh <data = 1, split = 4> widths [4] splits [true] {
  epl.parameter @w : tensor<10xf32>
  epl.function train {
    %w = epl.read @w {epl.layouts = [#epl.layout<split: split(0)>]} : tensor<10xf32>
    %part = nn.reduce sum %w axes [0] {epl.layouts = [#epl.layout<split: sum>]} : tensor<10xf32> -> tensor<f32>
    %loss = epl.all_reduce sum over "split" %part : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// CHECK-LABEL: epl.parameter @w : tensor<3xf32> shard [0, 1, 10]
// CHECK: %[[W:.*]] = epl.read @w : tensor<3xf32>
// CHECK: epl.run_value rank index 1
// CHECK: %[[REAL:.*]] = nn.compare lt
// CHECK: %[[NOTHING:.*]] = nn.constant dense<0xFF800000> : tensor<3xf32>
// CHECK: %[[MASKED:.*]] = nn.select %[[REAL]], %[[W]], %[[NOTHING]]
// CHECK: nn.reduce max %[[MASKED]]
epl.model version 1 form local mesh <data = 1, split = 4> widths [4] splits [true] {
  epl.parameter @w : tensor<10xf32>
  epl.function train {
    %w = epl.read @w {epl.layouts = [#epl.layout<split: split(0)>]} : tensor<10xf32>
    %part = nn.reduce max %w axes [0] {epl.layouts = [#epl.layout<split: max>]} : tensor<10xf32> -> tensor<f32>
    %loss = epl.all_reduce max over "split" %part : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
