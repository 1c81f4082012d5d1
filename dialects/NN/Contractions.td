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
