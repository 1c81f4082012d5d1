// Operations on each element alone.

class NN_ElementwiseOp<string mnemonic, string what, list<Trait> traits,
                       list<string> methods = ["buildGradient"]>
    : NN_Op<mnemonic, !listconcat(traits, [NN_PerElement]), methods> {
  let summary = what;
  let factors = "IndexFactors::elementwise(*this)";
  let flops = "getType().getNumElements()";
  let hasVerifier = 0;
}

class NN_UnaryOp<string mnemonic, string what, Type type = NN_Floats,
                 list<string> methods = ["buildGradient"], list<Trait> traits = []>
    : NN_ElementwiseOp<mnemonic, what,
        !listconcat(traits, [AllTypesMatch<["input", "result"]>]), methods> {
  let arguments = (ins type:$input);
  let results = (outs type:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

// `gradient` is a C++ expression in a MathBuilder `b` and the result's `grad`.
class NN_FunctionOp<string mnemonic, string what, string gradient,
                    list<Trait> traits = [NN_Transcendental]>
    : NN_UnaryOp<mnemonic, what, NN_Floats, ["buildGradient"], traits> {
  let extraClassDefinition =
    "::mlir::Value $cppClass::buildGradient(MathBuilder &b, unsigned, ::mlir::Value grad) {"
    # " return " # gradient # "; }";
}

class NN_BinaryOp<string mnemonic, string what, Type type = NN_Numbers,
                  list<string> methods = ["buildGradient"]>
    : NN_ElementwiseOp<mnemonic, what,
        [AllTypesMatch<["lhs", "rhs", "result"]>], methods> {
  let arguments = (ins type:$lhs, type:$rhs);
  let results = (outs type:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($result)";
}

def NN_NegOp : NN_UnaryOp<"neg", "Negation", NN_Numbers> { let linear = "true"; }
def NN_AbsOp : NN_UnaryOp<"abs", "Absolute value", NN_Numbers>;
// The next layer keeps the result anyway, so testing it frees the input.
def NN_ReluOp : NN_FunctionOp<"relu", "max(x, 0), with gradient 0 at 0",
  "b.select(b.compare(Predicate::GT, getResult(), 0.0), grad, 0.0)", []>;
def NN_TanhOp : NN_FunctionOp<"tanh", "Hyperbolic tangent", "b.mul(grad, b.sub(1.0, b.square(getResult())))">;
def NN_SigmoidOp : NN_FunctionOp<"sigmoid", "1 / (1 + exp(-x))",
  "b.mul(grad, b.mul(getResult(), b.sub(1.0, getResult())))">;
def NN_ErfOp : NN_FunctionOp<"erf", "Error function",
  "b.mul(grad, b.mul(b.exp(b.neg(b.square(getInput()))), 2 * std::numbers::inv_sqrtpi))">;
def NN_SinOp : NN_FunctionOp<"sin", "Sine", "b.mul(grad, b.unary<CosOp>(getInput()))">;
def NN_CosOp : NN_FunctionOp<"cos", "Cosine", "b.mul(grad, b.neg(b.unary<SinOp>(getInput())))">;
def NN_AtanOp : NN_FunctionOp<"atan", "Arc tangent", "b.div(grad, b.add(b.square(getInput()), 1.0))">;
let precision = "Full" in {
  def NN_ExpOp : NN_FunctionOp<"exp", "Exponential", "b.mul(grad, getResult())">;
  def NN_Expm1Op : NN_FunctionOp<"expm1", "exp(x) - 1, accurate near 0", "b.mul(grad, b.add(getResult(), 1.0))">;
  def NN_LogOp : NN_FunctionOp<"log", "Natural logarithm", "b.div(grad, getInput())">;
  def NN_Log1pOp : NN_FunctionOp<"log1p", "log(1 + x), accurate near 0", "b.div(grad, b.add(getInput(), 1.0))">;
  def NN_SqrtOp : NN_FunctionOp<"sqrt", "Square root", "b.mul(grad, b.div(0.5, getResult()))", []>;
}
// Their gradient is zeros rather than nothing: a weight behind them still counts as used.
def NN_FloorOp : NN_FunctionOp<"floor", "Rounding down", "b.like(grad, 0)", []>;
def NN_RoundOp : NN_FunctionOp<"round", "Rounding to nearest, ties to even", "b.like(grad, 0)", []>;
def NN_NotOp : NN_UnaryOp<"not", "Bitwise complement", NN_Bits, []>;
def NN_DetachOp : NN_UnaryOp<"detach", "The same value, without a gradient",
                             NN_Floats, [], [NN_Composite<["getKeptUntil"]>]>;
def NN_CheckpointOp : NN_UnaryOp<"checkpoint",
  "The same value, which `gradient_checkpoint.type=collection` keeps for the backward pass",
  NN_Floats, ["buildGradient"], [NN_Composite<>]>;

let hasFolder = 1 in {
  def NN_AddOp : NN_BinaryOp<"add", "Sum"> { let linear = "operands.size() == 2"; }
  def NN_SubOp : NN_BinaryOp<"sub", "Difference"> { let linear = "operands.size() == 2"; }
  def NN_MulOp : NN_BinaryOp<"mul", "Product"> { let linear = "operands.size() == 1"; }
  def NN_DivOp : NN_BinaryOp<"div", "Quotient; integers round towards 0, and give 0 for a divisor of 0"> {
    let linear = "isFloat(getResult()) && isOnly(operands, 0)";
  }
}
def NN_PowOp : NN_BinaryOp<"pow", "Power", NN_Floats> {
  let precision = "Full";
  let hasCanonicalizeMethod = 1;
}
def NN_MaxOp : NN_BinaryOp<"max", "The larger, or NaN if either is; a tie halves the gradient">;
def NN_MinOp : NN_BinaryOp<"min", "The smaller, or NaN if either is; a tie halves the gradient">;
def NN_AndOp : NN_BinaryOp<"and", "Bitwise and", NN_Bits, []>;
def NN_OrOp : NN_BinaryOp<"or", "Bitwise or", NN_Bits, []>;
def NN_XorOp : NN_BinaryOp<"xor", "Bitwise exclusive or", NN_Bits, []>;

def NN_Fp8Format : TypeAttrOf<AnyTypeOf<[F8E4M3FN, F8E5M2]>>;

def NN_QuantizeOp : NN_ElementwiseOp<"quantize", "Rounding to the numbers of an 8-bit format, times a scale",
    [AllTypesMatch<["input", "scale", "result"]>]> {
  let description = [{
    The scale is a power of two, so bf16 holds the result exactly. Ties go to
    even, and what is too large saturates. A scale of 0 leaves the input as it
    is. The gradient passes unchanged.
  }];
  let arguments = (ins NN_Fp8Format:$format, NN_Floats:$input, NN_Floats:$scale);
  let results = (outs NN_Floats:$result);
  let assemblyFormat = "$format $input `,` $scale attr-dict `:` type($result)";
}

class NN_MaskOf<string tensor, string mask> : TypesMatchWith<
  mask # " is an i1 tensor shaped like " # tensor, tensor, mask,
  "::epl::nn::maskTypeOf($_self)">;

def NN_CompareOp : NN_ElementwiseOp<"compare", "Comparison; only `ne` holds for NaN",
    [AllTypesMatch<["lhs", "rhs"]>, NN_MaskOf<"lhs", "result">], []> {
  let arguments = (ins NN_Predicate:$predicate, NN_Numbers:$lhs, NN_Numbers:$rhs);
  let results = (outs NN_Mask:$result);
  let assemblyFormat = "$predicate $lhs `,` $rhs attr-dict `:` type($lhs)";
}

def NN_SelectOp : NN_ElementwiseOp<"select", "One of two values, by a mask",
    [AllTypesMatch<["onTrue", "onFalse", "result"]>, NN_MaskOf<"result", "mask">]> {
  let arguments = (ins NN_Mask:$mask, NN_Tensor:$onTrue, NN_Tensor:$onFalse);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = "$mask `,` $onTrue `,` $onFalse attr-dict `:` type($result)";
  let linear = "operands.size() == 2 && operands[0] == 1";
}

def NN_CastOp : NN_ElementwiseOp<"cast", "Conversion of the element type",
    [SameOperandsAndResultShape]> {
  let description = [{
    To `i1` it tests for non-zero; from `i1` it gives 0 or 1. Floats round
    towards 0 and saturate, and NaN gives 0. Sixteen-bit floats convert to and
    from f32 only, rounding to nearest even.
  }];
  let arguments = (ins NN_Stored:$input);
  let results = (outs NN_Stored:$result);
  let assemblyFormat = !strconcat("$input", NN_Arrow);
  let hasFolder = 1;
  let hasVerifier = 1;
}
