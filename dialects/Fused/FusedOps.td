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
