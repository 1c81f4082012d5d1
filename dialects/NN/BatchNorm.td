// Batch norm, whole only until the config has said over which rows it measures.

def NN_BatchNormOp : NN_Op<"batch_norm",
    [AllTypesMatch<["input", "result"]>, AllTypesMatch<["weight", "mean", "variance"]>,
     NN_Composite<["getKeptUntil"]>], ["hasGradient"]> {
  let summary = "Normalises each channel, the second axis, by its own statistics, and scales it by `weight`";
  let description = [{
    The rows are `runs` equal runs, each with statistics of its own.
    `batch_norm.statistics=local` sets that number. `mean` and the unbiased
    `variance` are averages over the runs, for the running statistics.
  }];
  let arguments = (ins NN_Floats:$input, NN_Floats:$weight, F64Attr:$epsilon,
                       DefaultValuedAttr<I64Attr, "1">:$runs);
  let results = (outs NN_Floats:$result, NN_Floats:$mean, NN_Floats:$variance);
  let assemblyFormat = [{
    $input `,` $weight `epsilon` $epsilon (`runs` $runs^)? attr-dict `:` type($input) `,` type($weight)
  }];
  let precision = "Full";
  let factors = "IndexFactors(*this)";
  let flops = "5 * getInput().getType().getNumElements()";
}
