// With 1009 classes on four devices, cross-entropy and argmax send one number a row at a time, and never the logits.
// RUN: epl-opt %s --parallelize=split.device_count=4 --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=epl.all_ --implicit-check-not=x1009x

// CHECK: @w : tensor<32x253xf32> {{.*}} shard [1, 1, 1009]
// CHECK-LABEL: epl.function train
// CHECK: epl.all_reduce max over "split" %{{.*}} : tensor<8xf32>
// CHECK: epl.all_reduce sum over "split" %{{.*}} : tensor<8xf32>
// CHECK: nn.in_range "label" %{{.*}} below 1009
// CHECK: epl.all_reduce sum over "split" %{{.*}} : tensor<8xf32>
// CHECK: epl.all_reduce min over "split" %{{.*}} : tensor<8xi64>
// CHECK-LABEL: epl.function evaluate
// CHECK: epl.all_reduce max over "split" %{{.*}} : tensor<8xf32>
// CHECK: epl.all_reduce sum over "split" %{{.*}} : tensor<8xf32>
// CHECK: nn.in_range "label" %{{.*}} below 1009
// CHECK: epl.all_reduce sum over "split" %{{.*}} : tensor<8xf32>
// CHECK: epl.all_reduce min over "split" %{{.*}} : tensor<8xi64>
epl.model version 1 {
  epl.parameter @w : tensor<32x1009xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<8x32xf32>
    %label = epl.input "label" : tensor<8xi64>
    %w = epl.read @w : tensor<32x1009xf32>
    %logits = nn.contract "bd,dc->bc" %x, %w : (tensor<8x32xf32>, tensor<32x1009xf32>) -> tensor<8x1009xf32>
    %each, %lse = nn.cross_entropy %logits, %label : tensor<8x1009xf32>, tensor<8xi64> -> tensor<8xf32>
    %guess = nn.argmax %logits axis 1 : tensor<8x1009xf32> -> tensor<8xi64>
    %right = nn.compare eq %guess, %label : tensor<8xi64>
    %hits = nn.cast %right : tensor<8xi1> -> tensor<8xf32>
    %accuracy = nn.reduce mean %hits axes [0] : tensor<8xf32> -> tensor<f32>
    epl.output "accuracy" %accuracy : tensor<f32>
    %loss = nn.reduce mean %each axes [0] : tensor<8xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
