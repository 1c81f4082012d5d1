// Every operation prints as it is written here, also after the generic form and bytecode.
// RUN: sed -e '/^\/\//d' %s > %t.expected
// RUN: epl-opt %s | grep . | diff -w %t.expected -
// RUN: epl-opt %s --mlir-print-op-generic | epl-opt | grep . | diff -w %t.expected -
// RUN: epl-opt %s --emit-bytecode | epl-opt | grep . | diff -w %t.expected -
module {
  func.func @all(%arg0: tensor<2x4xf32>, %arg1: tensor<2x4xi1>, %arg2: tensor<2xi64>, %arg3: tensor<i64>, %arg4: tensor<1x2x4xf32>, %arg5: tensor<2x1x3xf32>, %arg6: tensor<1x2x2xf32>, %arg7: tensor<1x2x2x2xf32>, %arg8: tensor<1x2xi64>, %arg9: tensor<4xf32>) {
    %0 = nn.neg %arg0 : tensor<2x4xf32>
    %1 = nn.abs %arg0 : tensor<2x4xf32>
    %2 = nn.relu %arg0 : tensor<2x4xf32>
    %3 = nn.tanh %arg0 : tensor<2x4xf32>
    %4 = nn.sigmoid %arg0 : tensor<2x4xf32>
    %5 = nn.erf %arg0 : tensor<2x4xf32>
    %6 = nn.sin %arg0 : tensor<2x4xf32>
    %7 = nn.cos %arg0 : tensor<2x4xf32>
    %8 = nn.exp %arg0 : tensor<2x4xf32>
    %9 = nn.expm1 %arg0 : tensor<2x4xf32>
    %10 = nn.log %arg0 : tensor<2x4xf32>
    %11 = nn.log1p %arg0 : tensor<2x4xf32>
    %12 = nn.sqrt %arg0 : tensor<2x4xf32>
    %13 = nn.floor %arg0 : tensor<2x4xf32>
    %14 = nn.round %arg0 : tensor<2x4xf32>
    %15 = nn.detach %arg0 : tensor<2x4xf32>
    %16 = nn.gelu %arg0 : tensor<2x4xf32>
    %17 = nn.gelu tanh %arg0 : tensor<2x4xf32>
    %18 = nn.add %arg0, %arg0 : tensor<2x4xf32>
    %19 = nn.sub %arg0, %arg0 : tensor<2x4xf32>
    %20 = nn.mul %arg0, %arg0 : tensor<2x4xf32>
    %21 = nn.div %arg0, %arg0 : tensor<2x4xf32>
    %22 = nn.pow %arg0, %arg0 : tensor<2x4xf32>
    %23 = nn.max %arg0, %arg0 : tensor<2x4xf32>
    %24 = nn.min %arg0, %arg0 : tensor<2x4xf32>
    %25 = nn.not %arg1 : tensor<2x4xi1>
    %26 = nn.and %arg1, %arg1 : tensor<2x4xi1>
    %27 = nn.or %arg1, %arg1 : tensor<2x4xi1>
    %28 = nn.xor %arg1, %arg1 : tensor<2x4xi1>
    %29 = nn.compare le %arg0, %arg0 : tensor<2x4xf32>
    %30 = nn.select %arg1, %arg0, %arg0 : tensor<2x4xf32>
    %31 = nn.cast %arg0 : tensor<2x4xf32> -> tensor<2x4xi32>
    %32 = nn.constant dense<[1.000000e+00, 2.000000e+00]> : tensor<2xf32>
    %33 = nn.iota [4, 1] : tensor<2x4xi64>
    %34 = nn.key stream 3 : tensor<i64>
    %35 = nn.random normal %arg3, %arg2 : (tensor<i64>, tensor<2xi64>) -> tensor<2xf32>
    %36 = nn.dropout %arg0 rate 5.000000e-01 stream 1 : tensor<2x4xf32>
    %37 = nn.broadcast %arg0 dims [0, 2] : tensor<2x4xf32> -> tensor<2x3x4xf32>
    %38 = nn.reshape %arg0 : tensor<2x4xf32> -> tensor<8xf32>
    %39 = nn.transpose %arg0 [1, 0] : tensor<2x4xf32> -> tensor<4x2xf32>
    %40 = nn.slice %arg0 starts [0, 1] steps [1, 2] : tensor<2x4xf32> -> tensor<2x2xf32>
    %41 = nn.pad %arg0 starts [0, 1] steps [1, 2] : tensor<2x4xf32> -> tensor<2x9xf32>
    %42 = nn.concat %arg0, %arg0 axis 1 : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x8xf32>
    %43 = nn.gather %arg0[%arg2] axis 1 batch 1 : (tensor<2x4xf32>, tensor<2xi64>) -> tensor<2xf32>
    %44 = nn.scatter_add %arg0[%arg2] axis 0 : (tensor<2x4xf32>, tensor<2xi64>) -> tensor<7x4xf32>
    %45 = nn.reduce mean %arg0 axes [0, 1] : tensor<2x4xf32> -> tensor<f32>
    %46 = nn.argmax %arg0 axis 1 : tensor<2x4xf32> -> tensor<2xi64>
    %47 = nn.scan %arg0 axis 1 reverse : tensor<2x4xf32>
    %48 = nn.softmax %arg0 axis 1 : tensor<2x4xf32>
    %49 = nn.log_softmax %arg0 axis 0 : tensor<2x4xf32>
    %result, %scale = nn.norm rms %arg0 axis 1 epsilon 5.000000e-01 : tensor<2x4xf32> -> tensor<2x4xf32>, tensor<2xf32>
    %result_0, %lse = nn.cross_entropy %arg0, %arg2 : tensor<2x4xf32>, tensor<2xi64> -> tensor<2xf32>
    %50 = nn.contract "ik,jk->ij" %arg0, %arg0 : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x2xf32>
    %51 = nn.conv %arg4, %arg5 strides [2] dilations [1] low [1] high [0] groups 2 : (tensor<1x2x4xf32>, tensor<2x1x3xf32>) -> tensor<1x2x2xf32>
    %52 = nn.conv_input_grad %arg6, %arg5 strides [2] dilations [1] low [1] high [0] groups 2 : (tensor<1x2x2xf32>, tensor<2x1x3xf32>) -> tensor<1x2x4xf32>
    %53 = nn.conv_filter_grad %arg4, %arg6 strides [2] dilations [1] low [1] high [0] : (tensor<1x2x4xf32>, tensor<1x2x2xf32>) -> tensor<2x2x3xf32>
    %54 = nn.pool max %arg4 window [3] strides [2] dilations [1] low [1] high [0] : tensor<1x2x4xf32> -> tensor<1x2x2xf32>
    %55 = nn.pool_grad sum %arg4, %arg6 window [3] strides [2] dilations [1] low [1] high [0] : (tensor<1x2x4xf32>, tensor<1x2x2xf32>) -> tensor<1x2x4xf32>
    %result_1, %lse_2 = nn.attention %arg7, %arg7, %arg7 scale 5.000000e-01 causal bias %arg7 dropout 5.000000e-01(%arg3, %arg8) : (tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<i64>, tensor<1x2xi64>) -> (tensor<1x2x2x2xf32>, tensor<1x2x2xf32>)
    %queryGrad, %keyGrad, %valueGrad = nn.attention_grad %arg7, %arg7, %arg7, %arg7, %arg6, %arg7 scale 5.000000e-01 : (tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x2x2xf32>, tensor<1x2x2x2xf32>) -> (tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>)
    %56 = nn.in_range "label" %arg2 below 10 : tensor<2xi64>
    %57 = nn.checkpoint %arg0 : tensor<2x4xf32>
    %result_3, %mean, %variance = nn.batch_norm %arg0, %arg9 epsilon 5.000000e-01 : tensor<2x4xf32>, tensor<4xf32>
    %58 = nn.atan %arg0 : tensor<2x4xf32>
    return
  }
  func.func @experts(%arg0: tensor<4x3xf32>, %arg1: tensor<2x3x3xf32>, %arg2: tensor<4xi64>) {
    %0 = nn.grouped_matmul %arg0, %arg1 by %arg2 transposed : (tensor<4x3xf32>, tensor<2x3x3xf32>, tensor<4xi64>) -> tensor<4x3xf32>
    %1 = nn.grouped_outer %arg0, %arg0 by %arg2 : (tensor<4x3xf32>, tensor<4x3xf32>, tensor<4xi64>) -> tensor<2x3x3xf32>
    %order, %places = nn.argsort %arg0 descending : tensor<4x3xf32> -> tensor<4x3xi64>
    %2 = nn.quantize f8E4M3FN %arg0, %arg0 : tensor<4x3xf32>
    return
  }
}
