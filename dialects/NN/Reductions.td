// Operations that combine the elements along axes.

let flops = "getInput().getType().getNumElements()" in {

def NN_ReduceOp : NN_Op<"reduce", [SameOperandsAndResultElementType,
                                   NN_Composite<["getKeptUntil"]>]> {
  let summary = "Sum, mean, maximum or minimum over axes, which are dropped";
  let description = [{
    `axes` ascends. `mean` takes floats. `max` and `min` give NaN if they meet
    one, and share their gradient evenly among ties.
  }];
  let arguments = (ins NN_Reduction:$kind, NN_Numbers:$input, DenseI64ArrayAttr:$axes);
  let results = (outs NN_Numbers:$result);
  let assemblyFormat = !strconcat("$kind $input `axes` $axes", NN_Arrow);
  let linear = "getKind() == Reduction::Sum || getKind() == Reduction::Mean";
  let precision = "Full";
  let hasFolder = 1;
}

def NN_ArgMaxOp : NN_Op<"argmax", [NN_Composite<>], []> {
  let summary = "The index of the first maximum, or first NaN, along an axis, which is dropped";
  let arguments = (ins NN_Numbers:$input, I64Attr:$axis);
  let results = (outs NN_Positions:$result);
  let assemblyFormat = !strconcat("$input `axis` $axis", NN_Arrow);
}

def NN_ArgSortOp : NN_Op<"argsort", [AllShapesMatch<["input", "order"]>, AllTypesMatch<["order", "places"]>], []> {
  let summary = "The indices of a stable sort along the last axis";
  let description = [{
    `order[i]` is the index of the element that comes i-th, and `places` is the
    inverse of that. NaN counts as the largest.
  }];
  let arguments = (ins NN_Numbers:$input, UnitAttr:$descending);
  let results = (outs NN_Positions:$order, NN_Positions:$places);
  let assemblyFormat = "$input (`descending` $descending^)? attr-dict `:` type($input) `->` type($order)";
  let factors = "IndexFactors::alongAxis(*this, getInput().getType().getRank() - 1)";
}

def NN_ScanOp : NN_Op<"scan", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Inclusive running sum along an axis, from its end if `reverse`";
  let arguments = (ins NN_Numbers:$input, I64Attr:$axis, UnitAttr:$reverse);
  let results = (outs NN_Numbers:$result);
  let assemblyFormat = "$input `axis` $axis (`reverse` $reverse^)? attr-dict `:` type($result)";
  let linear = "true";
  let precision = "Full";
}

}
