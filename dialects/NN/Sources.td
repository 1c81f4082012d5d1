// Operations that make values: constants, positions and random numbers.

def NN_ConstantOp : NN_Op<"constant", [ConstantLike, AllTypesMatch<["value", "result"]>], []> {
  let summary = "A literal tensor";
  let description = [{ `%0 = nn.constant dense<0.5> : tensor<4x8xf32>` }];
  let arguments = (ins ElementsAttr:$value);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = "attr-dict $value";
  let factors = "getValue().isSplat() ? IndexFactors::elementwise(*this) : IndexFactors(*this)";
  let declarations = "void adaptToPart(MathBuilder &b, const Part &part);";
  let hasFolder = 1;
}

def NN_IotaOp : NN_Op<"iota", [], []> {
  let summary = "The sum of each index times its step";
  let description = [{
    `nn.iota [0, 1] : tensor<2x3xi64>` numbers the columns, and
    `nn.iota [3, 1] : tensor<2x3xi64>` the elements.
  }];
  let arguments = (ins DenseI64ArrayAttr:$steps);
  let results = (outs NN_Indices:$result);
  let assemblyFormat = "$steps attr-dict `:` type($result)";
  let factors = "IndexFactors::elementwise(*this)";
  let declarations = "void adaptToPart(MathBuilder &b, const Part &part);";
}

def NN_KeyOp : NN_Op<"key", [], []> {
  let summary = "The key of a random stream in this step";
  let description = [{
    A function of the run's seed, the step and `stream`. Independent random
    operations need different streams.
  }];
  let arguments = (ins I64Attr:$stream);
  let results = (outs NN_Key:$result);
  let assemblyFormat = "`stream` $stream attr-dict `:` type($result)";
  let factors = "IndexFactors::elementwise(*this)";
  let hasVerifier = 0;
}

def NN_RandomOp : NN_Op<"random", [AllShapesMatch<["positions", "result"]>,
                                   NN_Composite<["getKeptUntil"]>], []> {
  let summary = "Random numbers, each a function of the key and its position";
  let description = [{
    `uniform` is u(p) = `uniformAt(key, p)`, in [0, 1). `normal` is
    sqrt(-2 log(1 - u(2p))) cos(2 pi u(2p + 1)). Positions usually come from an
    `nn.iota` that numbers the elements, so that no layout changes a value.
  }];
  let arguments = (ins NN_Distribution:$distribution, NN_Key:$key, NN_Positions:$positions);
  let results = (outs NN_Floats:$result);
  let assemblyFormat = !strconcat("$distribution $key `,` $positions", NN_Signature);
  let factors = "IndexFactors::elementwise(*this)";
  let precision = "Full";
  let hasVerifier = 0;
}

def NN_DropoutOp : NN_Op<"dropout", [AllTypesMatch<["input", "result"]>,
                                     NN_Composite<["getKeptUntil"]>]> {
  let summary = "Zeroes elements at random and scales up the rest";
  let description = [{
    The element with row-major number p is kept, and divided by 1 - `rate`, if
    the stream's uniform number at p is at least `rate` rounded to f32.
  }];
  let arguments = (ins NN_Floats:$input, F64Attr:$rate, I64Attr:$stream);
  let results = (outs NN_Floats:$result);
  let assemblyFormat = "$input `rate` $rate `stream` $stream attr-dict `:` type($result)";
  let factors = "IndexFactors(*this)";
}
