// Every operation prints as it is written here, also after the generic form and bytecode.
// RUN: sed -e '/^\/\//d' %s > %t.expected
// RUN: epl-opt %s | grep . | diff -w %t.expected -
// RUN: epl-opt %s --mlir-print-op-generic | epl-opt | grep . | diff -w %t.expected -
// RUN: epl-opt %s --emit-bytecode | epl-opt | grep . | diff -w %t.expected -
module {
  epl.model version 1 form global clip_norm 1.500000e+00 mesh <data = 2, model = 3> config {devices = "6"} {
    epl.parameter @w : tensor<4xf32> init normal(0.000000e+00, 5.000000e-01) aliases ["tied.w"]
    epl.parameter @"layer.0/table" : tensor<4xf32> role constant init uniform(-1.000000e+00, 1.000000e+00)
    epl.parameter @count : tensor<i64> role optimizer init constant(0.000000e+00)
    epl.optimizer sgd {lr = 5.000000e-01 : f64, momentum = 5.000000e-01 : f64, nesterov = true} for [@w]
    epl.optimizer adamw {}
    epl.function train {
      %0 = epl.input "x" {epl.layouts = [#epl.layout<data: split(0, 2)>]} : tensor<4xf32>
      %1 = epl.read @w : tensor<4xf32>
      %2 = epl.run_value step : tensor<i64>
      %3 = epl.run_value learning_rate index 1 : tensor<f32>
      %4 = epl.run_value rank index 1 : tensor<i64>
      %5 = epl.run_value valid_rows : tensor<i64>
      %6 = nn.reduce max %0 axes [0] {epl.layouts = [#epl.layout<data: max, model: sum>], epl.needs = [#epl.layout<data: split(0)>]} : tensor<4xf32> -> tensor<f32>
      %7:2 = epl.all_reduce min over "data" %6, %1 : tensor<f32>, tensor<4xf32>
      %8 = epl.all_gather over "data" %0 dim 0 groups 2 : tensor<4xf32> -> tensor<4xf32>
      %9 = epl.shard over "data" %1 dim 0 : tensor<4xf32> -> tensor<4xf32>
      %10 = epl.gradient @w, %9 : tensor<4xf32>
      %11:2 = epl.replicate(2) name "body" -> tensor<4xf32>, tensor<f32> {
        epl.yield %10, %3 : tensor<4xf32>, tensor<f32>
      }
      epl.split(3) {
      }
      epl.write @count, %2 : tensor<i64>
      epl.output "loss" %3 : tensor<f32>
    }
    epl.function predict padded {
      %0 = epl.input "x" : tensor<4xf32>
      epl.output "y" %0 : tensor<4xf32>
    }
  }
  epl.model version 1 form local mesh <data = 1, split = 4, micro = 2> widths [4, 2] splits [false, true] {
    epl.parameter @w : tensor<4x2xf32> stage 1 shard [1, 1, 3]
    epl.parameter @v : tensor<8xf32> spread [4, 2] host
    epl.function train {
      epl.section prologue
      %0 = epl.input "x" : tensor<4x8xf32>
      epl.section forward
      %1 = epl.transfer %0 {epl.place = #epl.place<chunk = 1, backward = true, split = true>} : tensor<4x8xf32>
      epl.send %0 to 1 tag 3 : tensor<4x8xf32>
      epl.section update
      %2 = epl.receive from 1 tag 4 : tensor<f32>
      epl.output "loss" %2 : tensor<f32>
    }
    epl.function train stage 1 {
      epl.section backward chunk 1
      %0 = epl.receive from 0 tag 3 : tensor<4x8xf32>
      %1 = epl.reduce_scatter over "split" %0 dim 1 groups 2 : tensor<4x8xf32> -> tensor<4x4xf32>
      %2 = epl.all_to_all over "split" %0 dim 0 groups 1 to 1 groups 2 : tensor<4x8xf32> -> tensor<8x4xf32>
      epl.section weights chunk 1
      %3 = epl.accumulate max %2 : tensor<8x4xf32>
      %4 = epl.recall %2 round 1 : tensor<8x4xf32>
      %5 = epl.to_host %4 : tensor<8x4xf32>
      %6 = epl.to_device %5 : tensor<8x4xf32>
    }
  }
  epl.model version 1 {
    epl.parameter @w : tensor<4xf32>
    epl.optimizer custom {lr = 5.000000e-01 : f64}
    epl.update {
      %0 = epl.read_gradient @w : tensor<4xf32>
      epl.write @w, %0 : tensor<4xf32>
    }
    epl.function train {
      %0 = epl.input "x" : tensor<4xf32>
      %1 = nn.reduce sum %0 axes [0] : tensor<4xf32> -> tensor<f32>
      epl.output "loss" %1 : tensor<f32>
    }
  }
  epl.model version 1 form local mesh <data = 2, expert = 2> {
    epl.function train {
      %0 = epl.input "x" : tensor<4x3xf32>
      %1 = epl.input "counts" : tensor<4x2xi64>
      %2 = nn.slice %1 starts [0, 0] steps [1, 1] : tensor<4x2xi64> -> tensor<2x2xi64>
      %3 = epl.exchange_rows over "expert" %0 by %2 : (tensor<4x3xf32>, tensor<2x2xi64>) -> tensor<8x3xf32>
      %4 = nn.reduce sum %3 axes [0, 1] : tensor<8x3xf32> -> tensor<f32>
      epl.output "loss" %4 : tensor<f32>
    }
  }
}
