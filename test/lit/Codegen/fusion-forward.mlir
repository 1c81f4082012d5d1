// What becomes one kernel, and what needs none.
// RUN: epl-opt %s --split-input-file --nn-decompose --cse --epl-lower-to-exec | FileCheck %s

// Layer norm, with its weight, is one kernel that stores nothing but the result.
// CHECK-LABEL: exec.program
// CHECK: exec.function predict
// CHECK-NOT: exec.launch
// CHECK: exec.launch {{.*}} : memref<65536xf32>, memref<256xf32>{{$}}
// CHECK-NOT: exec.launch
epl.model version 1 form local mesh <data = 1> {
  epl.parameter @w : tensor<256xf32>
  epl.function train {
    %0 = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
  }
  epl.function predict {
    %x = epl.input "x" : tensor<256x256xf32>
    %w = epl.read @w : tensor<256xf32>
    %0:2 = nn.norm layer %x axis 1 epsilon 1.0e-5 : tensor<256x256xf32> -> tensor<256x256xf32>, tensor<256xf32>
    %1 = nn.broadcast %w dims [1] : tensor<256xf32> -> tensor<256x256xf32>
    %2 = nn.mul %0#0, %1 : tensor<256x256xf32>
    epl.output "y" %2 : tensor<256x256xf32>
  }
}

// -----

// A product reads through a transpose and a slice, without a copy.
// CHECK-LABEL: exec.program
// CHECK: exec.function predict
// CHECK-NOT: exec.launch
// CHECK: exec.matmul {{.*}} ins({{.*}} : memref<4x8xf32, strided<[1, 6]>>, memref<8x6xf32>)
// CHECK-NOT: exec.launch
epl.model version 1 form local mesh <data = 1> {
  epl.function train {
    %0 = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
  }
  epl.function predict {
    %x = epl.input "x" : tensor<8x6xf32>
    %0 = nn.transpose %x [1, 0] : tensor<8x6xf32> -> tensor<6x8xf32>
    %1 = nn.slice %0 starts [1, 0] steps [1, 1] : tensor<6x8xf32> -> tensor<4x8xf32>
    %2 = nn.contract "ik,kj->ij" %1, %x : (tensor<4x8xf32>, tensor<8x6xf32>) -> tensor<4x6xf32>
    epl.output "y" %2 : tensor<4x6xf32>
  }
}

// -----

// Images stay channels-last between convolutions, so the activation works in place.
// CHECK-LABEL: exec.program
// CHECK: exec.function predict
// CHECK: exec.conv
// CHECK-NOT: exec.buffer
// CHECK: exec.launch {{.*}}) : memref<432xf32>{{$}}
// CHECK-NOT: exec.launch
// CHECK: exec.conv
epl.model version 1 form local mesh <data = 1> {
  epl.parameter @w : tensor<3x3x3x3xf32>
  epl.function train {
    %0 = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
  }
  epl.function predict {
    %x = epl.input "x" : tensor<4x3x6x6xf32>
    %w = epl.read @w : tensor<3x3x3x3xf32>
    %0 = nn.conv %x, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] : (tensor<4x3x6x6xf32>, tensor<3x3x3x3xf32>) -> tensor<4x3x6x6xf32>
    %1 = nn.relu %0 : tensor<4x3x6x6xf32>
    %2 = nn.conv %1, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] : (tensor<4x3x6x6xf32>, tensor<3x3x3x3xf32>) -> tensor<4x3x6x6xf32>
    epl.output "y" %2 : tensor<4x3x6x6xf32>
  }
}

// -----

// A literal is a constant in the arena, and indices are checked against their table.
// CHECK-LABEL: exec.program
// CHECK: exec.constant @[[TABLE:.*]] = dense<[1, 0, 1]> : tensor<3xi8>
// CHECK: exec.check_indices "index" %{{.*}} below 3
// CHECK: exec.global @[[TABLE]]
epl.model version 1 form local mesh <data = 1> {
  epl.function train {
    %0 = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
  }
  epl.function predict {
    %i = epl.input "i" : tensor<4xi64>
    %0 = nn.constant dense<[true, false, true]> : tensor<3xi1>
    %1 = nn.gather %0[%i] axis 0 : (tensor<3xi1>, tensor<4xi64>) -> tensor<4xi1>
    epl.output "y" %1 : tensor<4xi1>
  }
}
