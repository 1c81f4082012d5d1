// Two projections of one input become one matmul, whose weight is their joined 16-bit copies.
// RUN: epl-opt %s --parallelize="amp.level=O1 amp.dtype=bf16" | epl-opt --cse --cuda-merge-matmuls | FileCheck %s

// CHECK: %[[JOINED:.*]] = nn.concat {{.*}} -> tensor<16x40xbf16>
// CHECK: %[[BOTH:.*]] = nn.contract "bi,io->bo" %{{.*}}, %[[JOINED]] {{.*}} -> tensor<4x40xbf16>
// CHECK-NEXT: nn.slice %[[BOTH]] starts [0, 0] {{.*}} -> tensor<4x32xbf16>
// CHECK-NEXT: nn.slice %[[BOTH]] starts [0, 32] {{.*}} -> tensor<4x8xbf16>
// CHECK-NOT: nn.contract "bi,io->bo"
// CHECK: epl.function evaluate
epl.model version 1 {
  epl.parameter @query : tensor<16x32xf32>
  epl.parameter @key : tensor<16x8xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<4x16xf32>
    %query = epl.read @query : tensor<16x32xf32>
    %key = epl.read @key : tensor<16x8xf32>
    %q = nn.contract "bi,io->bo" %x, %query : (tensor<4x16xf32>, tensor<16x32xf32>) -> tensor<4x32xf32>
    %k = nn.contract "bi,io->bo" %x, %key : (tensor<4x16xf32>, tensor<16x8xf32>) -> tensor<4x8xf32>
    %both = nn.contract "bq,bk->qk" %q, %k : (tensor<4x32xf32>, tensor<4x8xf32>) -> tensor<32x8xf32>
    %loss = nn.reduce sum %both axes [0, 1] : tensor<32x8xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
