// RUN: epl-opt %s --split-input-file --verify-diagnostics --parallelize="amp.level=O1 amp.dtype=bf16" | FileCheck %s

// A mark outlives the folding of transposes, and passes to the gradient. A product of the data alone gets one.
// CHECK-LABEL: epl.function train
// CHECK: nn.contract {{.*}} {nn.precision = "f32"} : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x2xf32>
// CHECK: nn.contract {{.*}} : (tensor<2x2xbf16>, tensor<2x5xbf16>)
// CHECK: nn.contract {{.*}} {nn.precision = "f16"} : (tensor<2x5xf16>, tensor<7x5xf16>) -> tensor<7x2xf16>
// CHECK: nn.contract {{.*}} {nn.precision = "f16"} : ({{.*}}xf16>, {{.*}}xf16>)
// CHECK: nn.contract {{.*}} {nn.precision = "f16"} : ({{.*}}xf16>, {{.*}}xf16>)
// CHECK-LABEL: epl.function evaluate
epl.model version 1 {
  epl.parameter @a : tensor<2x5xf32>
  epl.parameter @b : tensor<7x5xf32>
  epl.optimizer sgd {lr = 0.1}
  epl.function train {
    %x = epl.input "x" : tensor<2x3xf32>
    %a = epl.read @a : tensor<2x5xf32>
    %b = epl.read @b : tensor<7x5xf32>
    %0 = nn.contract "ik,jk->ij" %x, %x : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x2xf32>
    %1 = nn.contract "ij,jk->ik" %0, %a : (tensor<2x2xf32>, tensor<2x5xf32>) -> tensor<2x5xf32>
    %2 = nn.transpose %b [1, 0] : tensor<7x5xf32> -> tensor<5x7xf32>
    %3 = nn.contract "ij,jk->ik" %1, %2 {nn.precision = "f16"} : (tensor<2x5xf32>, tensor<5x7xf32>) -> tensor<2x7xf32>
    %4 = nn.transpose %3 [1, 0] : tensor<2x7xf32> -> tensor<7x2xf32>
    %5 = nn.tanh %4 : tensor<7x2xf32>
    %loss = nn.reduce sum %5 axes [0, 1] : tensor<7x2xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    %x = epl.input "x" : tensor<2xf32>
    // expected-error @+1 {{nn.precision must be "f32", "f16" or "bf16"}}
    %loss = nn.contract "i,i->" %x, %x {nn.precision = "f8"} : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
