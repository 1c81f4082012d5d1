// The work that libraries do. docs/program-format.md gives the operands' layouts.

class Exec_CallOp<string mnemonic, string what, dag options>
    : Exec_StepOp<mnemonic, [AttrSizedOperandSegments, Exec_LibraryCall]> {
  let summary = what;
  let arguments = !con((ins Variadic<Exec_View>:$inputs, Variadic<Exec_View>:$outputs,
                            Optional<Exec_Dense>:$workspace, DefaultValuedAttr<I64Attr, "0">:$flops), options);
  let assemblyFormat = [{
    attr-dict `ins` `(` $inputs `:` type($inputs) `)` `outs` `(` $outputs `:` type($outputs) `)`
    (`workspace` `(` $workspace^ `:` type($workspace) `)`)?
  }];
  let hasVerifier = 1;
}

defvar Exec_Flag = OptionalAttr<BoolAttr>;

def Exec_MatmulOp : Exec_CallOp<"matmul", "A batch of matmuls, or one with an epilogue",
  (ins Exec_Flag:$adds, Exec_Flag:$has_bias, OptionalAttr<StrAttr>:$epilogue,
       OptionalAttr<StrArrayAttr>:$fp8_formats)>;

def Exec_GroupedMatmulOp : Exec_CallOp<"grouped_matmul", "A matmul for each group of sorted rows",
  (ins Exec_Flag:$adds, Exec_Flag:$sizes_known)>;
def Exec_SortOp : Exec_CallOp<"sort", "The order of each row's elements, and its inverse", (ins Exec_Flag:$descending)>;

defvar Exec_Window = (ins DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
                          DenseI64ArrayAttr:$low, DenseI64ArrayAttr:$high);
defvar Exec_Convolution = !con(Exec_Window, (ins Exec_Count:$groups));
defvar Exec_Pooling = !con(Exec_Window, (ins StrAttr:$kind, DenseI64ArrayAttr:$window));

def Exec_ConvOp : Exec_CallOp<"conv", "A convolution", Exec_Convolution>;
def Exec_ConvInputGradOp : Exec_CallOp<"conv_input_grad", "The gradient of a convolution's image", Exec_Convolution>;
def Exec_ConvFilterGradOp : Exec_CallOp<"conv_filter_grad", "The gradient of a convolution's filter", Exec_Convolution>;
def Exec_PoolOp : Exec_CallOp<"pool", "Pooling, on the CPU", Exec_Pooling>;
def Exec_PoolGradOp : Exec_CallOp<"pool_grad", "The gradient of pooling, on the CPU", Exec_Pooling>;

defvar Exec_Attention = (ins F64Attr:$scale, BoolAttr:$causal, F64Attr:$dropout, BoolAttr:$has_bias,
                             Exec_Flag:$has_segments, OptionalAttr<I64Attr>:$window_left,
                             OptionalAttr<I64Attr>:$window_right, OptionalAttr<StrAttr>:$algorithm,
                             OptionalAttr<I64Attr>:$heads_at_once, OptionalAttr<I64Attr>:$rows_at_once);

def Exec_AttentionOp : Exec_CallOp<"attention", "Attention", Exec_Attention>;
def Exec_AttentionGradOp : Exec_CallOp<"attention_grad", "The gradients of attention", Exec_Attention>;
