// Contractions, convolutions and pooling.

def NN_ContractOp : NN_Op<"contract", [NN_OnePrecision]> {
  let summary = "A product of two tensors, written as an einsum";
  let description = [{
    `nn.contract "bi,oi->bo" %x, %w` is a dense layer. Each letter stands at
    most once in a tensor, and in at least two of the three.
  }];
  let arguments = (ins StrAttr:$equation, NN_Reals:$lhs, NN_Reals:$rhs);
  let results = (outs NN_Reals:$result);
  let assemblyFormat = !strconcat("$equation $lhs `,` $rhs", NN_Signature);
  let linear = "operands.size() == 1";
  let precision = "Reduced";
  let flops = "";
  let hasCanonicalizeMethod = 1;
  let declarations = "Equation getLetters();";
}

class NN_GroupedOp<string mnemonic, dag attributes, string format> : NN_Op<mnemonic, [NN_OnePrecision]> {
  let arguments = !con((ins NN_Reals:$lhs, NN_Reals:$rhs, NN_Positions:$groups,
                            OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$sorted), attributes);
  let results = (outs NN_Reals:$result);
  let assemblyFormat = !strconcat("$lhs `,` $rhs `by` $groups (`sorted` $sorted^)?", format, NN_Signature);
  let linear = "operands.size() == 1 && operands[0] < 2";
  let precision = "Reduced";
  let flops = "";
}

def NN_GroupedMatmulOp : NN_GroupedOp<"grouped_matmul", (ins UnitAttr:$transposed), " (`transposed` $transposed^)?"> {
  let summary = "Each row times the matrix of its group, as in a mixture of experts";
  let description = [{
    `result[p, n]` is the sum over k of `lhs[p, k] * rhs[groups[p], k, n]`, or of
    `lhs[p, k] * rhs[groups[p], n, k]` if `transposed`. The rows need no order,
    and the groups may have any sizes. A group outside `rhs` fails the job.

    Compilation sorts the rows by group, and sets `sorted` to how many are
    expected. `groups` then holds each group's number of rows, and the rows
    after the last group's mean nothing.
  }];
}

def NN_GroupedOuterOp : NN_GroupedOp<"grouped_outer", (ins), ""> {
  let summary = "For each group, the sum of its rows' outer products: the gradient of a grouped matmul's matrices";
  let description = [{
    `result[groups[p], m, n] += lhs[p, m] * rhs[p, n]`, starting from zeros.
    `sorted` is as in `nn.grouped_matmul`.
  }];
}

// Images are [N, C, spatial...] with one to three spatial dimensions. Output
// position i reads the input at i * stride + k * dilation - low.
defvar NN_Window = (ins DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
                        DenseI64ArrayAttr:$low, DenseI64ArrayAttr:$high);
defvar NN_WindowFormat = " `strides` $strides `dilations` $dilations `low` $low `high` $high";

class NN_ConvolutionOp<string mnemonic, string what> : NN_Op<mnemonic, [NN_OnePrecision]> {
  let summary = what;
  let arguments = !con((ins NN_Reals:$lhs, NN_Reals:$rhs), NN_Window,
                       (ins DefaultValuedAttr<I64Attr, "1">:$groups));
  let results = (outs NN_Reals:$result);
  let assemblyFormat = !strconcat("$lhs `,` $rhs", NN_WindowFormat, " (`groups` $groups^)?", NN_Signature);
  let linear = "operands.size() == 1";
  let precision = "Reduced";
  let flops = "";
}

def NN_ConvOp : NN_ConvolutionOp<"conv", "Cross-correlation of an image with a filter"> {
  let description = [{
    The image is [N, C, spatial...], with one to three spatial dimensions, and
    the filter [O, C / groups, spatial...]. `low` and `high` pad the image with
    zeros. Output position i reads the image at i * stride + k * dilation - low,
    for every i whose window fits.
  }];
}
def NN_ConvInputGradOp : NN_ConvolutionOp<"conv_input_grad",
  "The gradient of a convolution's image, from its result's and the filter: a transposed convolution">;
def NN_ConvFilterGradOp : NN_ConvolutionOp<"conv_filter_grad",
  "The gradient of a convolution's filter, from the image and its result's">;

def NN_PoolOp : NN_Op<"pool", [NN_OnePrecision]> {
  let summary = "Maximum or sum over windows, placed as in `nn.conv`";
  let description = [{
    Padding is ignored, and on each side is less than a window. The gradient of
    a maximum goes to its first occurrence.
  }];
  let arguments = !con((ins NN_PoolKind:$kind, NN_Reals:$input, DenseI64ArrayAttr:$window), NN_Window);
  let results = (outs NN_Reals:$result);
  let assemblyFormat = !strconcat("$kind $input `window` $window", NN_WindowFormat, NN_Arrow);
  let linear = "getKind() == PoolKind::Sum";
  let flops = "getInput().getType().getNumElements()";
}

def NN_PoolGradOp : NN_Op<"pool_grad", [AllTypesMatch<["input", "result"]>, NN_OnePrecision],
                          ["hasGradient"]> {
  let summary = "The gradient of a pooling's input; made by differentiation";
  let arguments = !con((ins NN_PoolKind:$kind, NN_Reals:$input, NN_Reals:$grad,
                            DenseI64ArrayAttr:$window), NN_Window);
  let results = (outs NN_Reals:$result);
  let assemblyFormat = !strconcat("$kind $input `,` $grad `window` $window", NN_WindowFormat, NN_Signature);
  let linear = "isOnly(operands, 1)";
  let flops = "getInput().getType().getNumElements()";
}
