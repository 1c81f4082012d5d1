// Operations kept whole for differentiation, because their own gradient needs
// far fewer saved values than that of their parts.

def NN_GeluOp : NN_ElementwiseOp<"gelu", "GELU, exact or in its `tanh` approximation",
    [AllTypesMatch<["input", "result"]>, NN_Composite<>]> {
  let arguments = (ins NN_Floats:$input, UnitAttr:$approximate);
  let results = (outs NN_Floats:$result);
  let assemblyFormat = "(`tanh` $approximate^)? $input attr-dict `:` type($result)";
  let flops = "8 * getType().getNumElements()";
}

let precision = "Full", flops = "5 * getInput().getType().getNumElements()" in {

class NN_SoftmaxLikeOp<string mnemonic, string what>
    : NN_Op<mnemonic, [AllTypesMatch<["input", "result"]>, NN_Composite<>]> {
  let summary = what;
  let arguments = (ins NN_Floats:$input, I64Attr:$axis);
  let results = (outs NN_Floats:$result);
  let assemblyFormat = "$input `axis` $axis attr-dict `:` type($result)";
  let factors = "IndexFactors::alongAxis(*this, getAxis())";
}

def NN_SoftmaxOp : NN_SoftmaxLikeOp<"softmax", "Softmax along an axis">;
def NN_LogSoftmaxOp : NN_SoftmaxLikeOp<"log_softmax", "The logarithm of softmax along an axis">;

def NN_NormOp : NN_Op<"norm", [AllTypesMatch<["input", "result"]>, NN_Composite<>]> {
  let summary = "Layer or RMS normalisation along an axis, without weight and bias";
  let description = [{
    `layer` first subtracts the mean. `scale`, which lacks the axis, is
    1 / sqrt(mean square + epsilon).
  }];
  let arguments = (ins NN_NormKind:$kind, NN_Floats:$input, I64Attr:$axis, F64Attr:$epsilon);
  let results = (outs NN_Floats:$result, NN_Floats:$scale);
  let assemblyFormat = !strconcat("$kind $input `axis` $axis `epsilon` $epsilon", NN_Arrow, " `,` type($scale)");
  let factors = "IndexFactors::alongAxis(*this, getAxis())";
}

def NN_CrossEntropyOp : NN_Op<"cross_entropy",
    [AllTypesMatch<["result", "lse"]>, AllShapesMatch<["labels", "result"]>, NN_Composite<>]> {
  let summary = "The loss of each row of logits, whose last axis is the classes";
  let description = [{
    The result is `lse - input[label]`, where `lse` is the log of the row's sum
    of exponentials. A label outside the classes fails the job.
  }];
  let arguments = (ins NN_Floats:$input, NN_Indices:$labels);
  let results = (outs NN_Floats:$result, NN_Floats:$lse);
  let assemblyFormat = "$input `,` $labels attr-dict `:` type($input) `,` type($labels) `->` type($result)";
  let factors = "IndexFactors::alongAxis(*this, getInput().getType().getRank() - 1)";
}

}

defvar NN_AttentionOptions = (ins
  Optional<NN_Floats>:$bias, Optional<NN_Key>:$randomKey, Optional<NN_Positions>:$positions,
  Optional<NN_Indices>:$querySegments, Optional<NN_Indices>:$keySegments,
  F64Attr:$scale, UnitAttr:$causal, OptionalAttr<F64Attr>:$dropout,
  OptionalAttr<I64Attr>:$windowLeft, OptionalAttr<I64Attr>:$windowRight);
defvar NN_AttentionFormat = !strconcat([{
  `scale` $scale (`causal` $causal^)? (`left` $windowLeft^)? (`right` $windowRight^)?
  (`segments` $querySegments^ `,` $keySegments)? (`bias` $bias^)?
  (`dropout` $dropout^ `(` $randomKey `,` $positions `)`)?
}], NN_Signature);

let precision = "Reduced", flops = "",
    declarations = "bool staysF32(::mlir::Value tensor) { return tensor == getBias() || tensor == getLse(); }" in {

def NN_AttentionOp : NN_Op<"attention",
    [AttrSizedOperandSegments, NN_OnePrecision, NN_Composite<["getKeptUntil"]>], ["buildGradient", "hasGradient"]> {
  let summary = "softmax(scale * query key^T + bias) value, without storing the scores";
  let description = [{
    The query is [B, H, T, D], the key [B, H, S, D], the value [B, H, S, E] and
    the bias [B, H, T, S]. The result is [B, H, T, E], and `lse`, the log of each
    row's sum of exponentials, [B, H, T]. `causal` hides key j from query i where
    j > i. A row whose scores are all -inf gives zeros, and an `lse` of 0.

    `dropout` acts on the probabilities as `nn.dropout` does, with entry
    (b, h, i, j) at position `(positions[b, h] * T + i) * S + j`.

    Where the bias needs a gradient, the operation is decomposed first.
  }];
  let arguments = !con((ins NN_Reals:$query, NN_Reals:$key, NN_Reals:$value), NN_AttentionOptions);
  let results = (outs NN_Reals:$result, NN_Floats:$lse);
  let assemblyFormat = !strconcat("$query `,` $key `,` $value", NN_AttentionFormat);
  let hasCanonicalizeMethod = 1;
}

def NN_AttentionGradOp : NN_Op<"attention_grad",
    [AttrSizedOperandSegments, NN_OnePrecision, AllTypesMatch<["query", "queryGrad"]>,
     AllTypesMatch<["key", "keyGrad"]>, AllTypesMatch<["value", "valueGrad"]>,
     AllTypesMatch<["output", "grad"]>], ["hasGradient"]> {
  let summary = "The gradients of attention's query, key and value; made by differentiation";
  let arguments = !con((ins NN_Reals:$query, NN_Reals:$key, NN_Reals:$value,
                            NN_Reals:$output, NN_Floats:$lse, NN_Reals:$grad), NN_AttentionOptions);
  let results = (outs NN_Reals:$queryGrad, NN_Reals:$keyGrad, NN_Reals:$valueGrad);
  let assemblyFormat = !strconcat("$query `,` $key `,` $value `,` $output `,` $lse `,` $grad", NN_AttentionFormat);
}

}
