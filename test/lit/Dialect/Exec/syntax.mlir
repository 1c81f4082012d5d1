// Every operation prints as it is written here, also after the generic form and bytecode.
// RUN: sed -e '/^\/\//d' %s > %t.expected
// RUN: epl-opt %s | grep . | diff -w %t.expected -
// RUN: epl-opt %s --mlir-print-op-generic | epl-opt | grep . | diff -w %t.expected -
// RUN: epl-opt %s --emit-bytecode | epl-opt | grep . | diff -w %t.expected -
module {
  exec.program mesh <data = 2> widths [1] batch 4 learning_rates [5.000000e-01] arena [512] {
    exec.state @s weight "w" : memref<2x2xf32> init <constant(1.000000e+00)> aliases ["v"] at 0
    exec.constant @c at 64 = dense<[1, 2]> : tensor<2xi64>
    func.func private @kernel(memref<4xf32>, index)
    exec.function evaluate padded {
      %0 = exec.buffer at 128 : memref<4xf32>
      %1 = exec.buffer : memref<8xf32>
      %2 = exec.buffer : memref<i64>
      exec.input "x" %0 : memref<4xf32>
      %3 = exec.global @s : memref<4xf32>
      %4 = exec.global @c : memref<2xi64>
      %5 = exec.view %1 from 1 : memref<8xf32> -> memref<2x2xf32, strided<[1, 4]>>
      exec.launch @kernel tasks 2(%3) : memref<4xf32>
      exec.matmul {adds = true} ins(%5, %5 : memref<2x2xf32, strided<[1, 4]>>, memref<2x2xf32, strided<[1, 4]>>) outs(%5 : memref<2x2xf32, strided<[1, 4]>>) workspace(%0 : memref<4xf32>)
      exec.run_value step index 0 into %2 : memref<i64>
      exec.key stream 7 into %2 : memref<i64>
      exec.check_indices "label" %4 below 10 : memref<2xi64>
      %6 = exec.all_reduce max over "data" %0 : memref<4xf32>
      exec.wait %6
      %7 = exec.all_gather over "data" %0 into %1 : memref<4xf32>, memref<8xf32>
      exec.wait %7
      exec.output "y" %1 : memref<8xf32>
    }
  }
  exec.program mesh <data = 1, split = 4, micro = 2> widths [4, 2] batch 4 learning_rates [5.000000e-01] arena [0, 512] {
    exec.state @s weight "w" : memref<2x2xf32> stage 1 shard [1, 1, 3] at 0
    exec.constant @c stage 1 at 64 = dense<[1, 2]> : tensor<2xi64>
    exec.function train stage 1 schedule [0, 0, 0, 1, 0, 0, 1, 1, 1, 2, 0, 0] frame [128, 192] {
      %0 = exec.buffer : memref<8xf32>
      %1 = exec.buffer : memref<4xf32>
      %2 = exec.buffer : memref<4xf32>
      exec.section
      exec.section
      exec.receive %0 peer 0 tag 3 : memref<8xf32>
      %3 = exec.reduce_scatter over "split" %0 into %1 : memref<8xf32>, memref<4xf32>
      exec.wait %3
      %4 = exec.all_to_all over "split" %1 into %2 : memref<4xf32>, memref<4xf32>
      exec.wait %4
      exec.send %2 peer 0 tag 4 : memref<4xf32>
      exec.section
      %5 = exec.buffer : memref<4xf32, "host">
      %6 = exec.copy %1 into %5 : memref<4xf32>, memref<4xf32, "host">
      exec.wait %6
    }
  }
  exec.program mesh <data = 1> widths [1] batch 4 learning_rates [] {
    exec.state @s weight "w" : memref<8xf32>
    exec.cache @copy : memref<8xbf16>
    exec.function setup {
      %0 = exec.buffer updates @s : memref<8xf32>
      %1 = exec.buffer private : memref<4xf32>
      %2 = exec.buffer in(%0 : memref<8xf32>) from 4 : memref<4xf32>
      exec.fusion tasks 2 {
        exec.nest assign parallel 8 {
          %3 = exec.load %0[0 + i floordiv 4 mod 2 + i mod 4 * 2] : memref<8xf32> -> f32
          exec.sum_columns %3, %1 columns 4 chunk 2 : memref<4xf32>
        }
        exec.nest scatter parallel 2 serial 3 {
          %3 = exec.position[1 + j mod 3] : i32
          %4 = exec.bound %3 below 2 : i32
          %5 = exec.load %1[0 + %4 mod 2] : memref<4xf32> -> f32
          %6 = arith.cmpf olt, %5, %5 : f32
          exec.store %5, %2[0 + i mod 2 * 2 + %4 mod 2] by max if %6 : f32, memref<4xf32>
        }
      }
    }
  }
  exec.program mesh <data = 1> widths [1] batch 4 learning_rates [] {
    exec.function train {
      %0 = exec.buffer : memref<8xf32>
      %1 = exec.view %0 from 0 : memref<8xf32> -> memref<1x2x4xf32, strided<[8, 1, 2]>>
      exec.conv {dilations = array<i64: 1>, groups = 1 : i64, high = array<i64: 0>, low = array<i64: 0>, strides = array<i64: 1>} ins(%1, %1 : memref<1x2x4xf32, strided<[8, 1, 2]>>, memref<1x2x4xf32, strided<[8, 1, 2]>>) outs(%1 : memref<1x2x4xf32, strided<[8, 1, 2]>>)
      exec.conv_input_grad {dilations = array<i64: 1>, groups = 1 : i64, high = array<i64: 0>, low = array<i64: 0>, strides = array<i64: 1>} ins(%1, %1 : memref<1x2x4xf32, strided<[8, 1, 2]>>, memref<1x2x4xf32, strided<[8, 1, 2]>>) outs(%1 : memref<1x2x4xf32, strided<[8, 1, 2]>>)
      exec.conv_filter_grad {dilations = array<i64: 1>, groups = 1 : i64, high = array<i64: 0>, low = array<i64: 0>, strides = array<i64: 1>} ins(%1, %1 : memref<1x2x4xf32, strided<[8, 1, 2]>>, memref<1x2x4xf32, strided<[8, 1, 2]>>) outs(%1 : memref<1x2x4xf32, strided<[8, 1, 2]>>)
      exec.pool {dilations = array<i64: 1>, high = array<i64: 0>, kind = "max", low = array<i64: 0>, strides = array<i64: 1>, window = array<i64: 1>} ins(%1 : memref<1x2x4xf32, strided<[8, 1, 2]>>) outs(%1 : memref<1x2x4xf32, strided<[8, 1, 2]>>)
      exec.pool_grad {dilations = array<i64: 1>, high = array<i64: 0>, kind = "max", low = array<i64: 0>, strides = array<i64: 1>, window = array<i64: 1>} ins(%1, %1 : memref<1x2x4xf32, strided<[8, 1, 2]>>, memref<1x2x4xf32, strided<[8, 1, 2]>>) outs(%1 : memref<1x2x4xf32, strided<[8, 1, 2]>>)
      exec.attention {causal = true, dropout = 0.000000e+00 : f64, has_bias = false, scale = 1.000000e+00 : f64} ins(%1, %1, %1 : memref<1x2x4xf32, strided<[8, 1, 2]>>, memref<1x2x4xf32, strided<[8, 1, 2]>>, memref<1x2x4xf32, strided<[8, 1, 2]>>) outs(%1, %1 : memref<1x2x4xf32, strided<[8, 1, 2]>>, memref<1x2x4xf32, strided<[8, 1, 2]>>)
      exec.attention_grad {causal = true, dropout = 0.000000e+00 : f64, has_bias = false, scale = 1.000000e+00 : f64} ins(%1, %1, %1, %1, %1, %1 : memref<1x2x4xf32, strided<[8, 1, 2]>>, memref<1x2x4xf32, strided<[8, 1, 2]>>, memref<1x2x4xf32, strided<[8, 1, 2]>>, memref<1x2x4xf32, strided<[8, 1, 2]>>, memref<1x2x4xf32, strided<[8, 1, 2]>>, memref<1x2x4xf32, strided<[8, 1, 2]>>) outs(%1, %1, %1 : memref<1x2x4xf32, strided<[8, 1, 2]>>, memref<1x2x4xf32, strided<[8, 1, 2]>>, memref<1x2x4xf32, strided<[8, 1, 2]>>)
    }
  }
  exec.program mesh <data = 2, expert = 2> widths [1] batch 4 learning_rates [] {
    exec.function train {
      %0 = exec.buffer : memref<4x4xf32>
      %1 = exec.buffer : memref<8x4xf32>
      %2 = exec.buffer : memref<2x4x4xf32>
      %3 = exec.buffer : memref<2xi64>
      %4 = exec.buffer : memref<2x2xi64>
      exec.sort {descending = true} ins(%4 : memref<2x2xi64>) outs(%4, %4 : memref<2x2xi64>, memref<2x2xi64>)
      exec.exchange_rows over "expert" %0 by %4 into %1 row_bytes 16 known : memref<4x4xf32>, memref<2x2xi64>, memref<8x4xf32>
      exec.grouped_matmul ins(%0, %2, %3 : memref<4x4xf32>, memref<2x4x4xf32>, memref<2xi64>) outs(%0 : memref<4x4xf32>)
    }
  }
}
