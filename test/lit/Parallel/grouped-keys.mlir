// Four query heads share two of keys and values. Each device takes one of those, with its two queries.
// RUN: epl-opt %s --parallelize="split.device_count=2" --verify-diagnostics | sed '/function evaluate/,$d' \
// RUN:   | FileCheck %s --implicit-check-not=epl.all_ --implicit-check-not=epl.reduce_scatter

// CHECK: @wq : tensor<64x32xf32>
// CHECK: @wk : tensor<64x16xf32>
// CHECK: @wv : tensor<64x16xf32>
// CHECK: @wo : tensor<32x64xf32>
// CHECK: @up : tensor<64x128xf32>
// CHECK: @down : tensor<128x64xf32>
// CHECK: nn.attention {{.*}} : (tensor<2x2x16x16xf32>, tensor<2x2x16x16xf32>, tensor<2x2x16x16xf32>)
// CHECK-COUNT-2: epl.all_reduce sum over "split" %{{.*}} : tensor<2x16x64xf32>
// CHECK: nn.reduce sum {{.*}} -> tensor<f32>
// CHECK: epl.all_reduce sum over "split" %{{.*}} : tensor<2x16x64xf32>
// CHECK: nn.attention_grad
// CHECK: epl.all_reduce sum over "split" %{{.*}} : tensor<2x16x64xf32>
epl.model version 1 {
  epl.parameter @position : tensor<16x64xf32> init normal(0.0, 0.1)
  epl.parameter @wq : tensor<64x64xf32> init normal(0.0, 0.1)
  epl.parameter @wk : tensor<64x32xf32> init normal(0.0, 0.1)
  epl.parameter @wv : tensor<64x32xf32> init normal(0.0, 0.1)
  epl.parameter @wo : tensor<64x64xf32> init normal(0.0, 0.1)
  epl.parameter @up : tensor<64x256xf32> init normal(0.0, 0.1)
  epl.parameter @down : tensor<256x64xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<2x16x64xf32>
    %position = epl.read @position : tensor<16x64xf32>
    %positions = nn.broadcast %position dims [1, 2] : tensor<16x64xf32> -> tensor<2x16x64xf32>
    %h = nn.add %x, %positions : tensor<2x16x64xf32>
    %n, %n_scale = nn.norm rms %h axis 2 epsilon 1.0e-5 : tensor<2x16x64xf32> -> tensor<2x16x64xf32>, tensor<2x16xf32>
    %wq = epl.read @wq : tensor<64x64xf32>
    %q0 = nn.contract "btd,de->bte" %n, %wq : (tensor<2x16x64xf32>, tensor<64x64xf32>) -> tensor<2x16x64xf32>
    %q1 = nn.reshape %q0 : tensor<2x16x64xf32> -> tensor<2x16x4x16xf32>
    %q = nn.transpose %q1 [0, 2, 1, 3] : tensor<2x16x4x16xf32> -> tensor<2x4x16x16xf32>
    %wk = epl.read @wk : tensor<64x32xf32>
    %k0 = nn.contract "btd,de->bte" %n, %wk : (tensor<2x16x64xf32>, tensor<64x32xf32>) -> tensor<2x16x32xf32>
    %k1 = nn.reshape %k0 : tensor<2x16x32xf32> -> tensor<2x16x2x16xf32>
    %k2 = nn.transpose %k1 [0, 2, 1, 3] : tensor<2x16x2x16xf32> -> tensor<2x2x16x16xf32>
    %k3 = nn.broadcast %k2 dims [0, 1, 3, 4] : tensor<2x2x16x16xf32> -> tensor<2x2x2x16x16xf32>
    %k = nn.reshape %k3 : tensor<2x2x2x16x16xf32> -> tensor<2x4x16x16xf32>
    %wv = epl.read @wv : tensor<64x32xf32>
    %v0 = nn.contract "btd,de->bte" %n, %wv : (tensor<2x16x64xf32>, tensor<64x32xf32>) -> tensor<2x16x32xf32>
    %v1 = nn.reshape %v0 : tensor<2x16x32xf32> -> tensor<2x16x2x16xf32>
    %v2 = nn.transpose %v1 [0, 2, 1, 3] : tensor<2x16x2x16xf32> -> tensor<2x2x16x16xf32>
    %v3 = nn.broadcast %v2 dims [0, 1, 3, 4] : tensor<2x2x16x16xf32> -> tensor<2x2x2x16x16xf32>
    %v = nn.reshape %v3 : tensor<2x2x2x16x16xf32> -> tensor<2x4x16x16xf32>
    %a, %lse = nn.attention %q, %k, %v scale 0.25 causal : (tensor<2x4x16x16xf32>, tensor<2x4x16x16xf32>, tensor<2x4x16x16xf32>) -> (tensor<2x4x16x16xf32>, tensor<2x4x16xf32>)
    %a1 = nn.transpose %a [0, 2, 1, 3] : tensor<2x4x16x16xf32> -> tensor<2x16x4x16xf32>
    %a2 = nn.reshape %a1 : tensor<2x16x4x16xf32> -> tensor<2x16x64xf32>
    %wo = epl.read @wo : tensor<64x64xf32>
    %o = nn.contract "bte,ed->btd" %a2, %wo : (tensor<2x16x64xf32>, tensor<64x64xf32>) -> tensor<2x16x64xf32>
    %r = nn.add %h, %o : tensor<2x16x64xf32>
    %m, %m_scale = nn.norm rms %r axis 2 epsilon 1.0e-5 : tensor<2x16x64xf32> -> tensor<2x16x64xf32>, tensor<2x16xf32>
    %up = epl.read @up : tensor<64x256xf32>
    %u = nn.contract "btd,df->btf" %m, %up : (tensor<2x16x64xf32>, tensor<64x256xf32>) -> tensor<2x16x256xf32>
    %g = nn.gelu %u : tensor<2x16x256xf32>
    %down = epl.read @down : tensor<256x64xf32>
    %d = nn.contract "btf,fd->btd" %g, %down : (tensor<2x16x256xf32>, tensor<256x64xf32>) -> tensor<2x16x64xf32>
    %y = nn.add %r, %d : tensor<2x16x64xf32>
    %squares = nn.mul %y, %y : tensor<2x16x64xf32>
    %loss = nn.reduce mean %squares axes [0, 1, 2] : tensor<2x16x64xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
