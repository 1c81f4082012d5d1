// Operations that move elements without computing on them.

class NN_MoveOp<string mnemonic, string what, dag attributes, string format,
                list<Trait> traits = [NN_View]>
    : NN_Op<mnemonic, traits # [NN_Movement, SameOperandsAndResultElementType]> {
  let summary = what;
  let arguments = !con((ins NN_Stored:$input), attributes);
  let results = (outs NN_Stored:$result);
  let assemblyFormat = !strconcat("$input ", format, NN_Arrow);
  let linear = "true";
  let hasFolder = 1;
}

def NN_BroadcastOp : NN_MoveOp<"broadcast", "Repetition along new dimensions",
    (ins DenseI64ArrayAttr:$dims), "`dims` $dims"> {
  let description = [{
    Dimension i of the input becomes dimension `dims[i]` of the result, with the
    same size. `dims` ascends.
  }];
}

def NN_ReshapeOp : NN_MoveOp<"reshape", "The same elements, in row-major order, in another shape",
    (ins), "">;

def NN_TransposeOp : NN_MoveOp<"transpose", "Permutation of the dimensions",
    (ins DenseI64ArrayAttr:$permutation), "$permutation"> {
  let description = [{ Dimension i of the result is dimension `permutation[i]` of the input. }];
  let hasCanonicalizeMethod = 1;
}

def NN_SliceOp : NN_MoveOp<"slice", "A regular part of a tensor",
    (ins DenseI64ArrayAttr:$starts, DenseI64ArrayAttr:$steps),
    "`starts` $starts `steps` $steps"> {
  let description = [{
    `result[i] = input[starts + i * steps]`, with positive steps. The result's
    type gives the sizes.
  }];
  let declarations = "void adaptToPart(MathBuilder &b, const Part &part);";
}

def NN_PadOp : NN_MoveOp<"pad", "A tensor set among zeros: the adjoint of a slice",
    (ins DenseI64ArrayAttr:$starts, DenseI64ArrayAttr:$steps),
    "`starts` $starts `steps` $steps", []> {
  let description = [{ `result[starts + i * steps] = input[i]`, and zero elsewhere. }];
  let declarations = "void adaptToPart(MathBuilder &b, const Part &part);";
}

def NN_ConcatOp : NN_Op<"concat", [NN_Movement, SameOperandsAndResultElementType]> {
  let summary = "Tensors joined along one axis";
  let arguments = (ins Variadic<NN_Stored>:$inputs, I64Attr:$axis);
  let results = (outs NN_Stored:$result);
  let assemblyFormat = !strconcat("$inputs `axis` $axis", NN_Signature);
  let linear = "operands.size() == getNumOperands()";
  let hasFolder = 1;
}

def NN_InRangeOp : NN_Op<"in_range", [NN_View, NN_Movement, AllTypesMatch<["input", "result"]>], []> {
  let summary = "The same indices; fails the job unless they lie in [0, `limit`)";
  let description = [{ `what` is the error's word for them. }];
  let arguments = (ins StrAttr:$what, NN_Indices:$input, ConfinedAttr<I64Attr, [IntPositive]>:$limit);
  let results = (outs NN_Indices:$result);
  let assemblyFormat = "$what $input `below` $limit attr-dict `:` type($result)";
  let factors = "IndexFactors::elementwise(*this)";
  let hasVerifier = 0;
}

class NN_IndexOp<string mnemonic> : NN_Op<mnemonic, [AllElementTypesMatch<["input", "result"]>]> {
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = !strconcat("$input `[` $indices `]` `axis` $axis (`batch` $batch^)?", NN_Signature);
  let linear = "isOnly(operands, 0)";
  let declarations = "void adaptToPart(MathBuilder &b, const Part &part);";
}

def NN_GatherOp : NN_IndexOp<"gather"> {
  let summary = "Entries of a table, chosen by index";
  let description = [{
    `result[b, p, i, q] = input[b, p, indices[b, i], q]`, where each letter
    stands for any number of dimensions: b for the first `batch`, and p for the
    rest before `axis`. An index outside the table fails the job.
  }];
  let arguments = (ins NN_Tensor:$input, NN_Indices:$indices, I64Attr:$axis,
                       DefaultValuedAttr<I64Attr, "0">:$batch);
}

def NN_ScatterAddOp : NN_IndexOp<"scatter_add"> {
  let summary = "Entries added into a table of zeros: the adjoint of a gather";
  let description = [{
    `result[b, p, indices[b, i], q] += input[b, p, i, q]`, as in `nn.gather`.
    Repeated indices add up.
  }];
  let arguments = (ins NN_Numbers:$input, NN_Indices:$indices, I64Attr:$axis,
                       DefaultValuedAttr<I64Attr, "0">:$batch);
  let flops = "getInput().getType().getNumElements()";
}
