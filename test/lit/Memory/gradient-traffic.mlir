// RUN: epl-opt %s --parallelize=devices=2 2>&1 | FileCheck %s --implicit-check-not=remark
// RUN: epl-opt %s --parallelize="devices=2 communication.sparse_as_dense" | FileCheck %s --check-prefix=DENSE
// RUN: epl-opt %s --parallelize="devices=2 communication.sparse_as_dense communication.fp16 communication.fp16_scale=4" \
// RUN:   | FileCheck %s --check-prefix=HALF
// RUN: sed 's/1000x/4x/g' %s | epl-opt --parallelize=devices=2 | FileCheck %s --check-prefix=DENSE

// CHECK: %[[ROWS:.*]] = epl.all_gather over "data" {{.*}} tensor<8x4xf32> -> tensor<16x4xf32>
// CHECK: %[[INDICES:.*]] = epl.all_gather over "data" {{.*}} tensor<8xi64> -> tensor<16xi64>
// CHECK: %[[TABLE:.*]] = nn.scatter_add %[[ROWS]][%[[INDICES]]]
// CHECK-NEXT: epl.gradient @table, %[[TABLE]]

// DENSE: %[[OWN:.*]] = nn.scatter_add
// DENSE-NEXT: epl.all_reduce sum over "data" %[[OWN]]

// HALF-DAG: %[[UP:.*]] = nn.constant dense<4.0{{.*}}> : tensor<1000x4xf32>
// HALF-DAG: %[[DOWN:.*]] = nn.constant dense<2.5{{.*}}e-01> : tensor<1000x4xf32>
// HALF: epl.all_reduce {{.*}} : tensor<f32>
// HALF: nn.mul {{.*}}, %[[UP]]
// HALF: epl.all_reduce {{.*}} : tensor<1000x4xf16>
// HALF: nn.mul {{.*}}, %[[DOWN]]
epl.model version 1 {
  epl.parameter @table : tensor<1000x4xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {}
  epl.function train {
    %tokens = epl.input "tokens" : tensor<16xi64>
    %table = epl.read @table : tensor<1000x4xf32>
    %0 = nn.gather %table[%tokens] axis 0 : (tensor<1000x4xf32>, tensor<16xi64>) -> tensor<16x4xf32>
    %1 = nn.tanh %0 : tensor<16x4xf32>
    %loss = nn.reduce mean %1 axes [0, 1] : tensor<16x4xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
