// Each scope is a stage of its own width.
// RUN: epl-opt %s --split-input-file --epl-configure --verify-diagnostics | FileCheck %s

// An operation outside any scope joins the one before it, or the first.
// CHECK-LABEL: epl.model
// CHECK-SAME: mesh <data = 1, split = 3> widths [3, 2] splits [false, true]
// CHECK: nn.neg {{.*}} #epl.place<>
// CHECK: nn.abs {{.*}} #epl.place<>
// CHECK: nn.exp {{.*}} #epl.place<chunk = 1, split = true>
// CHECK: nn.sin {{.*}} #epl.place<chunk = 1, split = true>
epl.model version 1 {
  epl.function train {
    %x = epl.input "x" : tensor<12xf32>
    %0 = nn.neg %x : tensor<12xf32>
    epl.replicate(3) {
      %1 = nn.abs %x : tensor<12xf32>
    }
    epl.split(2) {
      %1 = nn.exp %x : tensor<12xf32>
    }
    %2 = nn.sin %x : tensor<12xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// Stages that divide the batch alike are more replicas.
// CHECK-LABEL: epl.model
// CHECK-SAME: mesh <data = 2> widths [1, 1] splits [false, false]
epl.model version 1 {
  epl.function train {
    %x = epl.input "x" : tensor<12xf32>
    epl.replicate(2) {
    }
    epl.replicate(2) {
    }
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// CHECK-LABEL: epl.model
// CHECK-SAME: mesh <data = 2, split = 2, micro = 3> widths [2, 2] splits [true, true]
epl.model version 1 config {devices = 8, split.device_count = 2, pipeline.num_stages = 2, pipeline.num_micro_batch = 3} {
  epl.function train {
    %x = epl.input "x" : tensor<12xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// CHECK-LABEL: epl.model
// CHECK-SAME: mesh <data = 1, split = 4> widths [4] splits [true]
// expected-remark @+1 {{colocated scopes all use the widest one's 4 devices}}
epl.model version 1 config {cluster.colocate_split_and_replicate = true} {
  epl.function train {
    %x = epl.input "x" : tensor<12xf32>
    epl.replicate(1) {
    }
    epl.split(4) {
    }
    epl.replicate(2) {
    }
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
