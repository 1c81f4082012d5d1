// Layouts follow from index factors.
// RUN: epl-opt %s --split-input-file --epl-propagate-layouts --verify-diagnostics | FileCheck %s

// Rows stay split, weights whole, and a sum over the rows is partial.
// CHECK-LABEL: epl.model
// CHECK: epl.input "x" {epl.layouts = [#epl.layout<data: split(0)>]}
// CHECK: epl.read @w :
// CHECK: nn.contract {{.*}} {epl.layouts = [#epl.layout<data: split(0)>], epl.needs = [#epl.layout<data: split(0)>, #epl.layout<>]}
// CHECK: nn.reduce sum {{.*}} {epl.layouts = [#epl.layout<data: sum>], epl.needs = [#epl.layout<data: split(0)>]}
// CHECK: nn.neg {{.*}} {epl.layouts = [#epl.layout<data: sum>], epl.needs = [#epl.layout<data: sum>]}
// CHECK: nn.exp %{{[0-9]+}} :
epl.model version 1 form global mesh <data = 2> {
  epl.parameter @w : tensor<3xf32>
  epl.function train {
    %x = epl.input "x" : tensor<4x3xf32>
    %w = epl.read @w : tensor<3xf32>
    %0 = nn.contract "bi,i->b" %x, %w : (tensor<4x3xf32>, tensor<3xf32>) -> tensor<4xf32>
    %1 = nn.reduce sum %0 axes [0] : tensor<4xf32> -> tensor<f32>
    %2 = nn.neg %1 : tensor<f32>
    %loss = nn.exp %2 : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// A batch merged behind another dimension is split in groups, and comes out again.
// CHECK-LABEL: epl.model
// CHECK: nn.transpose {{.*}} {epl.layouts = [#epl.layout<data: split(1)>]
// CHECK: nn.reshape {{.*}} {epl.layouts = [#epl.layout<data: split(0, 3)>]
// CHECK: nn.reshape {{.*}} {epl.layouts = [#epl.layout<data: split(1)>]
// CHECK: nn.reduce min {{.*}} {epl.layouts = [#epl.layout<data: min>]
epl.model version 1 form global mesh <data = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<4x3xf32>
    %0 = nn.transpose %x [1, 0] : tensor<4x3xf32> -> tensor<3x4xf32>
    %1 = nn.reshape %0 : tensor<3x4xf32> -> tensor<12xf32>
    %2 = nn.reshape %1 : tensor<12xf32> -> tensor<3x4xf32>
    %loss = nn.reduce min %2 axes [0, 1] : tensor<3x4xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// A broadcast makes only the rows that its user takes, and would enlarge a partial sum.
// CHECK-LABEL: epl.model
// CHECK: nn.reduce sum {{.*}} {epl.layouts = [#epl.layout<data: sum>]
// CHECK: nn.broadcast {{.*}} dims [1] {epl.layouts = [#epl.layout<data: split(0)>]} :
epl.model version 1 form global mesh <data = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<4x3xf32>
    %0 = nn.reduce sum %x axes [0] : tensor<4x3xf32> -> tensor<3xf32>
    %1 = nn.broadcast %0 dims [1] : tensor<3xf32> -> tensor<4x3xf32>
    %2 = nn.sub %x, %1 : tensor<4x3xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// One device needs no layouts.
// CHECK-LABEL: epl.model
// CHECK-NOT: epl.layout
epl.model version 1 form global mesh <data = 1> {
  epl.function train {
    %x = epl.input "x" : tensor<4x3xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
