// Every operation prints as it is written here, also after the generic form.
// RUN: sed -e '/^\/\//d' %s > %t.expected
// RUN: epl-opt %s --mlir-print-op-generic | epl-opt | grep . | diff -w %t.expected -
module {
  func.func @all(%arg0: tensor<8x8xbf16>, %arg1: tensor<8xbf16>, %arg2: tensor<2x3x4xf32>, %arg3: tensor<2x3xi32>) {
    %result, %saved = fused.matmul "bi,io->bo" %arg0, %arg0 bias %arg1 epilogue gelu : (tensor<8x8xbf16>, tensor<8x8xbf16>, tensor<8xbf16>) -> (tensor<8x8xbf16>, tensor<8x8xbf16>)
    %0 = fused.column_sums %arg2 order [0, 1, 2] chunk 4 : (tensor<2x3x4xf32>) -> tensor<2x4xf32>
    %1 = fused.scatter_rows(%arg2) at(%arg3) : (tensor<2x3x4xf32>, tensor<2x3xi32>) -> tensor<9x4xf32>
    return
  }
  func.func @fp8(%arg0: tensor<16x16xf32>, %arg1: tensor<f32>) {
    %0 = fused.encode f8E5M2 %arg0, %arg0 : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xi8>
    %1 = fused.fp8_matmul "bi,oi->bo" %0, %0 scales %arg1, %arg1 : (tensor<16x16xi8>, tensor<16x16xi8>, tensor<f32>, tensor<f32>) -> tensor<16x16xbf16>
    return
  }
}
