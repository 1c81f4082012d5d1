// RUN: epl-opt %s --parallelize | FileCheck %s --check-prefix=ONE
// RUN: epl-opt %s --parallelize="devices=4 expert.device_count=2" -o %t.mlir
// RUN: FileCheck %s --check-prefix=DIVIDED < %t.mlir
// RUN: epl-translate %t.mlir --target=cpu --emit=exec | FileCheck %s --check-prefix=EXEC
// RUN: epl-opt %t.mlir --nn-decompose --epl-bufferize --exec-fuse-nests | FileCheck %s --check-prefix=ROOM
// RUN: epl-opt %t.mlir --nn-decompose --epl-lower-to-exec | FileCheck %s --check-prefix=GUARD
// RUN: epl-translate %t.mlir --report=text | FileCheck %s --check-prefix=REPORT
// RUN: not epl-opt %s --parallelize="devices=4 expert.device_count=4" 2>&1 | FileCheck %s --check-prefix=EXPERTS
// RUN: not epl-opt %s --parallelize="devices=4 expert.device_count=3 split.device_count=2" 2>&1 \
// RUN:   | FileCheck %s --check-prefix=DEVICES
// RUN: not epl-opt %s --parallelize="devices=2 expert.device_count=2 pipeline.num_micro_batch=2 pipeline.replica_shares=3,1" \
// RUN:   2>&1 | FileCheck %s --check-prefix=SHARES
// RUN: epl-opt %S/../Inputs/four-layers.mlir --parallelize="devices=2 expert.device_count=2" 2>&1 \
// RUN:   | FileCheck %s --check-prefix=DENSE

// The rows are sorted once, and stay so from one matmul to the next.
// ONE: epl.function train
// ONE: nn.argsort
// ONE: %[[HIDDEN:.*]] = nn.grouped_matmul {{.*}} sorted 8
// ONE-NEXT: %[[ACTIVE:.*]] = nn.tanh %[[HIDDEN]]
// ONE-NOT: nn.argsort
// ONE: nn.grouped_matmul %[[ACTIVE]], {{.*}} sorted 8

// DIVIDED: mesh <data = 4, expert = 2, expert_data = 2>
// DIVIDED: epl.parameter @up : tensor<3x4x16xf32> {{.*}}epl.by_expert
// DIVIDED: epl.parameter @{{.*}}up{{.*}} : tensor<3x4x16xf32> role optimizer {{.*}}epl.by_expert
// DIVIDED: epl.function train
// DIVIDED: %[[COUNTS:.*]] = epl.all_gather over "expert" {{.*}} -> tensor<2x6xi64>
// DIVIDED: epl.exchange_rows over "expert" %{{.*}} by %[[COUNTS]] : {{.*}} -> tensor<4x4xf32>
// DIVIDED: nn.grouped_matmul {{.*}} sorted 2 : {{.*}} -> tensor<4x16xf32>
// DIVIDED: epl.exchange_rows over "expert" %{{.*}} by %[[COUNTS]] back : {{.*}} -> tensor<2x4xf32>
// DIVIDED: nn.grouped_outer {{.*}} -> tensor<3x16x4xf32>
// DIVIDED: epl.all_reduce sum over "expert_data"

// The host reads each table once.
// EXEC: exec.function train
// EXEC: exec.exchange_rows {{.*}} row_bytes 16 :
// EXEC: exec.grouped_matmul {flops = 256 : i64}
// EXEC: exec.grouped_matmul {{.*}}sizes_known = true
// EXEC: exec.exchange_rows {{.*}} back known

// The work between the matmuls skips the room that no row has filled.
// ROOM: exec.fusion
// ROOM: exec.load %{{.*}} {exec.room = array<i64: 4, 2>}
// ROOM: math.tanh
// GUARD: scf.if
// GUARD-NOT: func.func
// GUARD: math.tanh

// REPORT: Groups of 2 replicas divide the experts

// EXPERTS: error: expert.device_count=4 cannot divide 6 experts; use any of expert.device_count=1, 2{{$}}
// DEVICES: error: expert.device_count=3 groups the data-parallel replicas, of which there are 2, so devices must be a multiple of 6
// DEVICES-SAME: expert.device_count=1, 2{{$}}
// SHARES: error: under expert.device_count=2 the replicas meet for each micro-batch
// DENSE: warning: expert.device_count=2 changes nothing without the grouped matmuls of a mixture of experts

epl.model version 1 {
  epl.parameter @up : tensor<6x4x16xf32> init normal(0.0, 0.1)
  epl.parameter @down : tensor<6x16x4xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {lr = 0.1, momentum = 0.9}
  epl.function train {
    %x = epl.input "x" : tensor<8x4xf32>
    %route = epl.input "route" : tensor<8xi64>
    %up = epl.read @up : tensor<6x4x16xf32>
    %down = epl.read @down : tensor<6x16x4xf32>
    %0 = nn.grouped_matmul %x, %up by %route : (tensor<8x4xf32>, tensor<6x4x16xf32>, tensor<8xi64>) -> tensor<8x16xf32>
    %1 = nn.tanh %0 : tensor<8x16xf32>
    %2 = nn.grouped_matmul %1, %down by %route : (tensor<8x16xf32>, tensor<6x16x4xf32>, tensor<8xi64>) -> tensor<8x4xf32>
    %3 = nn.mul %2, %x : tensor<8x4xf32>
    %loss = nn.reduce mean %3 axes [0, 1] : tensor<8x4xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
