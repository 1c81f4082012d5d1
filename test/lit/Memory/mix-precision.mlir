// RUN: epl-opt %s --parallelize="amp.level=O1 amp.dtype=bf16" -o %t.mlir
// RUN: epl-opt %t.mlir | FileCheck %s
// RUN: epl-opt %t.mlir --nn-widen-routines | FileCheck %s --check-prefix=WIDE
// RUN: epl-opt %s --parallelize="amp.level=O1 amp.debug_log" -o %t.mlir 2>&1 | FileCheck %s --check-prefix=LOG
// RUN: epl-opt %t.mlir | FileCheck %s --check-prefix=SCALE

// CHECK: epl.parameter @filter : tensor<4x2x3xf32>
// CHECK: nn.conv {{.*}} -> tensor<8x4x6xbf16>
// CHECK: %[[RELU:.*]] = nn.relu {{.*}} : tensor<8x4x6xf32>
// CHECK-NEXT: %[[KEPT:.*]] = nn.cast %[[RELU]] : tensor<8x4x6xf32> -> tensor<8x4x6xbf16>
// CHECK-NEXT: %[[SIGNS:.*]] = nn.cast %[[KEPT]]
// CHECK: nn.pool max %[[KEPT]] {{.*}} -> tensor<8x4x3xbf16>
// CHECK: nn.softmax {{.*}} : tensor<8x4x3xf32>
// The backward pass keeps no f32 copy for the mask, and the weight's gradient is never rounded.
// CHECK: nn.compare gt %[[SIGNS]]
// CHECK: nn.conv_filter_grad {{.*}} : (tensor<8x2x8xbf16>, tensor<8x4x6xbf16>) -> tensor<4x2x3xf32>

// WIDE: nn.conv {{.*}} : (tensor<8x2x8xf32>, tensor<4x2x3xf32>) -> tensor<8x4x6xf32>
// WIDE-NEXT: nn.cast {{.*}} -> tensor<8x4x6xbf16>

// LOG-DAG: remark: nn.conv takes and gives 'f16'
// LOG-DAG: remark: nn.softmax stays in f32, whose range or precision it needs
// LOG-DAG: remark: nn.conv_filter_grad takes 'f16' and gives f32, to be summed

// SCALE: epl.parameter @amp.loss_scale : tensor<f32> role optimizer init constant(3.276800e+04)
// SCALE: %[[CHOSEN:.*]] = nn.select {{.*}} : tensor<4x2x3xf32>
// SCALE-NEXT: epl.write @filter, %[[CHOSEN]]
// SCALE: epl.output "skipped"
// SCALE: epl.output "loss_scale"
epl.model version 1 {
  epl.parameter @filter : tensor<4x2x3xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<8x2x8xf32>
    %filter = epl.read @filter : tensor<4x2x3xf32>
    %0 = nn.conv %x, %filter strides [1] dilations [1] low [0] high [0] : (tensor<8x2x8xf32>, tensor<4x2x3xf32>) -> tensor<8x4x6xf32>
    %1 = nn.relu %0 : tensor<8x4x6xf32>
    %2 = nn.pool max %1 window [2] strides [2] dilations [1] low [0] high [0] : tensor<8x4x6xf32> -> tensor<8x4x3xf32>
    %3 = nn.softmax %2 axis 1 : tensor<8x4x3xf32>
    %4 = nn.mul %3, %3 : tensor<8x4x3xf32>
    %loss = nn.reduce mean %4 axes [0, 1, 2] : tensor<8x4x3xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
