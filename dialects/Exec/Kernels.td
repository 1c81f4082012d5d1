// Loop nests, and the fusions of them that become kernels.

def Exec_NestOp : Exec_Op<"nest", [SingleBlock, NoTerminator, NoRegionArguments,
                                   ParentOneOf<["FunctionOp", "FusionOp"]>]> {
  let summary = "Runs its body for each `i` below `parallel` and each `j` below `serial`";
  let description = [{
    The body is scalar arithmetic between loads and stores, and all of its loads
    see memory as it was before its stores. Different values of `i` never store
    to one address. `assign` overwrites, and has no `j`. `reduce` stores what
    the combiner makes of all `j`, rounded or truncated to the buffer's type.
    `scatter` combines each value with what the address holds. `scan` stores the
    running sum over `j`. An index is a sum of terms such as
    `i floordiv 8 mod 4 * 16`, over `i`, `j` and the results of `exec.bound`.
  }];
  let arguments = (ins Exec_NestKind:$kind, Exec_Count:$parallel, DefaultValuedAttr<Exec_Count, "1">:$serial);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$kind `parallel` $parallel (`serial` $serial^)? attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def Exec_FusionOp : Exec_StepOp<"fusion", [SingleBlock, NoTerminator, NoRegionArguments]> {
  let summary = "Nests that become one kernel";
  let description = [{
    Task t takes the t-th of `tasks` equal ranges of each nest's `i`, and runs the
    nests in order. No task touches what another writes.
  }];
  let arguments = (ins Exec_Count:$tasks);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`tasks` $tasks attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

class Exec_ScalarOp<string mnemonic> : Exec_Op<mnemonic, [HasParent<"NestOp">]>;

// The offset, then (variable, divisor, extent, factor) for each term. Variable 0
// is `i`, 1 is `j`, and 2 + n is the n-th of `variables`.
defvar Exec_Index = (ins DenseI64ArrayAttr:$index, Variadic<Index>:$variables);

def Exec_PositionOp : Exec_ScalarOp<"position"> {
  let summary = "The value of an index";
  let arguments = Exec_Index;
  let results = (outs AnySignlessIntegerOrIndex:$result);
  let assemblyFormat = "custom<Index>($index, $variables) attr-dict `:` type($result)";
}

def Exec_BoundOp : Exec_ScalarOp<"bound"> {
  let summary = "An integer, clamped to [0, `limit`), as a variable of indices";
  let arguments = (ins AnySignlessIntegerOrIndex:$input, Exec_Count:$limit);
  let results = (outs Index:$result);
  let assemblyFormat = "$input `below` $limit attr-dict `:` type($input)";
}

def Exec_LoadOp : Exec_ScalarOp<"load"> {
  let summary = "One element of a buffer";
  let arguments = !con((ins Exec_Dense:$buffer), Exec_Index);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$buffer `` custom<Index>($index, $variables) attr-dict `:` type($buffer) `->` type($result)";
}

def Exec_StoreOp : Exec_Op<"store", [HasParent<"NestOp">, AttrSizedOperandSegments]> {
  let summary = "Stores a value, as the nest's kind says";
  let description = [{ Only a `scatter` may have a condition. }];
  let arguments = !con((ins AnyType:$value, Exec_Dense:$buffer, Optional<I1>:$condition,
                            DefaultValuedAttr<EPL_Combiner, "::epl::Combiner::Sum">:$combiner), Exec_Index);
  let assemblyFormat = [{
    $value `,` $buffer `` custom<Index>($index, $variables) (`by` $combiner^)? (`if` $condition^)?
    attr-dict `:` type($value) `,` type($buffer)
  }];
}

def Exec_SumColumnsOp : Exec_ScalarOp<"sum_columns"> {
  let summary = "In an `assign` nest, sums a value down the columns of a matrix whose elements `i` numbers";
  let description = [{ The buffer gets a row of sums for each `chunk` of rows; the last chunk may be short. }];
  let arguments = (ins F32:$value, Exec_Dense:$buffer, Exec_Count:$columns, Exec_Count:$chunk);
  let assemblyFormat = "$value `,` $buffer `columns` $columns `chunk` $chunk attr-dict `:` type($buffer)";
}
