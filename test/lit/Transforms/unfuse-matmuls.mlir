// Unequal parts of a matmul's result become matmuls of the weight's parts, but only under a split, and not in fp8.
// RUN: epl-opt %s --epl-configure="split.device_count=2" --epl-assign-stages --epl-unfuse-matmuls | FileCheck %s
// RUN: epl-opt %s --epl-configure="devices=2" --epl-assign-stages --epl-unfuse-matmuls | FileCheck %s --check-prefix=FUSED
// RUN: epl-opt %s --epl-configure="split.device_count=2 amp.level=O1 amp.dtype=fp8" --epl-assign-stages --epl-unfuse-matmuls \
// RUN:   | FileCheck %s --check-prefix=FUSED

// CHECK-DAG: %[[Q:.*]] = nn.slice %[[W:.*]] starts [0, 0] {{.*}} : tensor<8x24xf32> -> tensor<8x16xf32>
// CHECK-DAG: %[[K:.*]] = nn.slice %[[W]] starts [0, 16] {{.*}} : tensor<8x24xf32> -> tensor<8x8xf32>
// CHECK-DAG: nn.contract "bi,io->bo" %{{.*}}, %[[Q]] {{.*}} -> tensor<4x16xf32>
// CHECK-DAG: nn.contract "bi,io->bo" %{{.*}}, %[[K]] {{.*}} -> tensor<4x8xf32>
// CHECK-NOT: tensor<4x24xf32>
// FUSED: nn.contract "bi,io->bo" {{.*}} -> tensor<4x24xf32>
epl.model version 1 {
  epl.parameter @fused : tensor<8x24xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<4x8xf32>
    %w = epl.read @fused : tensor<8x24xf32>
    %both = nn.contract "bi,io->bo" %x, %w : (tensor<4x8xf32>, tensor<8x24xf32>) -> tensor<4x24xf32>
    %q = nn.slice %both starts [0, 0] steps [1, 1] : tensor<4x24xf32> -> tensor<4x16xf32>
    %k = nn.slice %both starts [0, 16] steps [1, 1] : tensor<4x24xf32> -> tensor<4x8xf32>
    %scores = nn.contract "bq,bk->qk" %q, %k : (tensor<4x16xf32>, tensor<4x8xf32>) -> tensor<16x8xf32>
    %loss = nn.reduce mean %scores axes [0, 1] : tensor<16x8xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
