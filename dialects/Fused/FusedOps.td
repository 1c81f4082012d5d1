// The fused dialect: tensor operations that the back end selects for a target.

#ifndef EPL_FUSED_OPS
#define EPL_FUSED_OPS

include "Fused/FusedEnums.td"
include "NN/NNBase.td"

def Fused_Dialect : Dialect {
  let name = "fused";
  let cppNamespace = "::epl::fused";
  let summary = "Tensor operations that the back end selects for a target";
}

class Fused_Op<string mnemonic, list<Trait> traits = []> : Op<Fused_Dialect, mnemonic, !listconcat(traits, [Pure])> {
  let hasVerifier = 1;
}

defvar Fused_Signature = " attr-dict `:` functional-type(operands, results)";

def Fused_MatmulOp : Fused_Op<"matmul", [AttrSizedOperandSegments]> {
  let summary = "An `nn.contract` with no batch, then a `bias` along its last dimension, then an epilogue";
  let description = [{
    `gelu` is the tanh form, and may give its own input as a second result.
    `gelu_grad` multiplies by that GELU's slope at `preactivation`.
  }];
  let arguments = (ins StrAttr:$equation, NN_Reals:$lhs, NN_Reals:$rhs, Optional<NN_Reals>:$bias,
                       Optional<NN_Reals>:$preactivation, Fused_Epilogue:$epilogue);
  let results = (outs NN_Reals:$result, Optional<NN_Reals>:$saved);
  let assemblyFormat = !strconcat(
    "$equation $lhs `,` $rhs (`bias` $bias^)? `epilogue` $epilogue (`at` $preactivation^)?", Fused_Signature);
}

def Fused_Bytes : NN_TensorOf<[I8], "i8">;
def Fused_PerElement : NativeOpTrait<"PerElement"> { let cppNamespace = "::epl::nn"; }

def Fused_EncodeOp : Fused_Op<"encode", [Fused_PerElement, SameOperandsAndResultShape]> {
  let summary = "The bits of the 8-bit number that `nn.quantize` takes times its scale, which may not be 0";
  let arguments = (ins TypeAttrOf<AnyTypeOf<[F8E4M3FN, F8E5M2]>>:$format, NN_Floats:$input, NN_Floats:$scale);
  let results = (outs Fused_Bytes:$result);
  let assemblyFormat = !strconcat("$format $input `,` $scale", Fused_Signature);
  let hasVerifier = 0;
}

def Fused_Fp8MatmulOp : Fused_Op<"fp8_matmul"> {
  let summary = "An `nn.contract` with no batch of two results of `fused.encode`, times their scales";
  let arguments = (ins StrAttr:$equation, Fused_Bytes:$lhs, Fused_Bytes:$rhs,
                       0DTensorOf<[F32]>:$lhs_scale, 0DTensorOf<[F32]>:$rhs_scale);
  let results = (outs NN_Reals:$result);
  let assemblyFormat = !strconcat(
    "$equation $lhs `,` $rhs `scales` $lhs_scale `,` $rhs_scale", Fused_Signature);
}

def Fused_ColumnSumsOp : Fused_Op<"column_sums"> {
  let summary = "The sums down the columns of each `chunk` of a matrix's rows";
  let description = [{
    The matrix is the input with its dimensions in `order`, and has as many
    columns as the result. The last chunk may be short.
  }];
  let arguments = (ins NN_Floats:$input, DenseI64ArrayAttr:$order, ConfinedAttr<I64Attr, [IntPositive]>:$chunk);
  let results = (outs NN_Floats:$result);
  let assemblyFormat = !strconcat("$input `order` $order `chunk` $chunk", Fused_Signature);
}

def Fused_ScatterRowsOp : Fused_Op<"scatter_rows", [SameVariadicOperandSize]> {
  let summary = "Rows added into a table of zeros, in rounds whose chunks run in parallel";
  let description = [{
    Each round has `rows` [chunks, length, columns] and their `indices`
    [chunks, length] in the table's first dimension. A negative index drops its
    row. Within a round, no two chunks may hold the same index.
  }];
  let arguments = (ins Variadic<NN_Numbers>:$rows, Variadic<NN_Indices>:$indices);
  let results = (outs NN_Numbers:$result);
  let assemblyFormat = !strconcat("`(` $rows `)` `at` `(` $indices `)`", Fused_Signature);
}

#endif // EPL_FUSED_OPS
