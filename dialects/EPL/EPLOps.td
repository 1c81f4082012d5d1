// The operations of the epl dialect.

#ifndef EPL_EPL_OPS
#define EPL_EPL_OPS

include "EPL/EPLBase.td"
include "mlir/IR/RegionKindInterface.td"
include "mlir/IR/SymbolInterfaces.td"

class EPL_Op<string mnemonic, list<Trait> traits = []> : Op<EPL_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

defvar EPL_UsesSymbols = DeclareOpInterfaceMethods<SymbolUserOpInterface>;

//===----------------------------------------------------------------------===//
// The model
//===----------------------------------------------------------------------===//

def EPL_ModelOp : EPL_Op<"model", [IsolatedFromAbove, SymbolTable, SingleBlock, NoTerminator,
                                   NoRegionArguments, HasParent<"::mlir::ModuleOp">]> {
  let summary = "Parameters, optimizers and functions";
  let description = [{
    `version` is that of the file format. `clip_norm` scales the gradients down
    to that global L2 norm. `config` holds config keys.

    `form` tells how far compilation has come. In `source`, as users write it,
    the training function ends at the loss. In `global` it is the whole step,
    with gradients and updates. In `local`, shapes are those of one device of
    the `mesh`.

    The mesh's `data` axis counts replicas. `split` counts the devices of one
    stage of a replica, and `micro` the micro-batches, an axis in time. Where
    there are stages or a `split` axis, `widths` gives each stage's own size along
    that axis, and `splits` whether it divides weights rather than the batch. In
    local form each stage has its own functions, and stage 0 has all outputs.
  }];
  let arguments = (ins I64Attr:$version, DefaultValuedAttr<EPL_Form, "Form::Source">:$form,
                       OptionalAttr<F64Attr>:$clip_norm, OptionalAttr<EPL_MeshAttr>:$mesh,
                       OptionalAttr<DenseI64ArrayAttr>:$tensor_parallel_sizes,
                       OptionalAttr<DenseBoolArrayAttr>:$splits,
                       OptionalAttr<DictionaryAttr>:$config);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `version` custom<Version>($version)
    oilist(`form` $form | `clip_norm` $clip_norm | `mesh` custom<Bare>($mesh)
           | `widths` custom<Bare>($tensor_parallel_sizes) | `splits` custom<Bare>($splits) | `config` $config)
    attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t currentVersion = 1;

    /// Null if the model has none.
    FunctionOp getFunction(Purpose purpose, int64_t stage = 0);
    int64_t getStageCount();
    /// The examples of one step, over all devices.
    int64_t getBatchSize();
    /// The size of a mesh axis; 1 before the model has a mesh.
    int64_t getAxisSize(::llvm::StringRef axis);
    /// The same, as one stage has it.
    int64_t getAxisSize(::llvm::StringRef axis, int64_t stage);
  }];
}

def EPL_ParameterOp : EPL_Op<"parameter", [Symbol, HasParent<"ModelOp">]> {
  let summary = "A tensor that lasts from step to step";
  let description = [{
    A `weight`, the default, is loaded and saved under its name and its
    `aliases`, the other names of a tied weight. It trains if an optimizer lists
    it; a buffer is a weight that the model itself writes. A `constant` is loaded
    but not saved, and `optimizer` state is saved in checkpoints only. Without
    `init`, the value must come from a weights file.

    Compilation sets the `stage` that holds it, and `shard [dim, groups, size]`
    if that stage's devices divide it as the layout `split(dim, groups)` does.
    The type is then one device's part, and `size` the whole dimension. Where
    that does not divide, parts are rounded up and the excess means nothing.

    Under ZeRO, `spread` is the shape that the device would otherwise hold, and
    the type is one replica's run of those elements, in row-major order. `host`
    puts the tensor in host memory.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttrOf<NN_Stored>:$type,
                       DefaultValuedAttr<EPL_Role, "Role::Weight">:$role,
                       OptionalAttr<EPL_InitAttr>:$init, OptionalAttr<StrArrayAttr>:$aliases,
                       DefaultValuedAttr<I64Attr, "0">:$stage, OptionalAttr<DenseI64ArrayAttr>:$shard,
                       OptionalAttr<DenseI64ArrayAttr>:$unsharded_shape, UnitAttr:$host);
  let assemblyFormat = [{
    $sym_name `:` $type oilist(`role` $role | `init` custom<Bare>($init) | `aliases` $aliases
                               | `stage` $stage | `shard` custom<Bare>($shard)
                               | `spread` custom<Bare>($unsharded_shape) | `host` $host) attr-dict
  }];
  let extraClassDeclaration = [{
    /// The shape before ZeRO divides it.
    ::llvm::ArrayRef<int64_t> getReplicaShape() { return getUnshardedShape().value_or(getType().getShape()); }
  }];
}

def EPL_OptimizerOp : EPL_Op<"optimizer", [HasParent<"ModelOp">, EPL_UsesSymbols]> {
  let summary = "A group of weights and the rule that updates them";
  let description = [{
    Without `for`, the group is every f32 weight that the model does not write.
    A weight that the loss does not depend on is left alone. Settings and their
    defaults are PyTorch's; numbers are written with a decimal point.

    | algorithm | settings beside `lr`, `weight_decay` and `maximize` |
    | --- | --- |
    | `sgd` | `momentum`, `dampening`, `nesterov` |
    | `adam`, `adamw` | `beta1`, `beta2`, `eps`, `amsgrad` |
    | `rmsprop` | `alpha`, `eps`, `momentum`, `centered` |

    `custom` has only `lr`, and leaves the rule to the model's `epl.update`.
  }];
  let arguments = (ins EPL_Algorithm:$algorithm, DictionaryAttr:$settings,
                       OptionalAttr<FlatSymbolRefArrayAttr>:$parameters);
  let assemblyFormat = "$algorithm $settings (`for` $parameters^)? attr-dict";
  let extraClassDeclaration = [{
    /// A setting of this algorithm, or its default. Flags are 0 or 1.
    double getSetting(::llvm::StringRef name);
    ::llvm::SmallVector<ParameterOp, 4> getGroup();
  }];
}

def EPL_UpdateOp : EPL_Op<"update", [IsolatedFromAbove, SingleBlock, NoTerminator,
                                     NoRegionArguments, HasParent<"ModelOp">]> {
  let summary = "One step of all `custom` optimizers, as `nn` operations";
  let description = [{
    It reads weights, their gradients, and parameters of the role `optimizer`,
    which may have any shape. It writes such state, and the weights of `custom`
    groups. Its `epl.run_value step` does not count the steps that a loss scale
    has skipped. Differentiation appends it to the training function, so it is
    partitioned like the rest.
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
  let hasVerifier = 0;
  let hasRegionVerifier = 1;
}

def EPL_ReadGradientOp : EPL_Op<"read_gradient", [Pure, HasParent<"UpdateOp">, EPL_UsesSymbols]> {
  let summary = "A weight's gradient after clipping, or zeros if the loss does not depend on it";
  let arguments = (ins FlatSymbolRefAttr:$parameter);
  let results = (outs NN_Floats:$result);
  let assemblyFormat = "$parameter attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def EPL_FunctionOp : EPL_Op<"function", [IsolatedFromAbove, SingleBlock, NoTerminator,
                                         NoRegionArguments, HasParent<"ModelOp">,
                                         DeclareOpInterfaceMethods<RegionKindInterface>]> {
  let summary = "What the model computes for one whole batch";
  let description = [{
    `train` has a scalar output named `loss`, and so has `evaluate`, which writes
    no parameter. Compilation derives `predict` from `evaluate`'s outputs that
    have a row for each example. It also derives a missing `evaluate` from
    `train`, by dropping `nn.dropout`, if that leaves nothing random or written.

    `check` is the training step without recomputation and without its writes,
    for `gradient_checkpoint.check_gradients`. `calibrate` is the training step
    while fp8 has no scales yet, on a target whose `train` needs them.

    With `padded`, the function ignores the rows from `valid_rows` on.
  }];
  let arguments = (ins EPL_Purpose:$purpose, UnitAttr:$padded, DefaultValuedAttr<I64Attr, "0">:$stage);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$purpose (`padded` $padded^)? (`stage` $stage^)? attr-dict-with-keyword $region";
  let hasVerifier = 0;
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// Whether it has a backward pass, and runs in micro-batches.
    bool isStep() { return getPurpose() != Purpose::Evaluate && getPurpose() != Purpose::Predict; }
  }];
}

//===----------------------------------------------------------------------===//
// Values that enter and leave a function
//===----------------------------------------------------------------------===//

def EPL_InputOp : EPL_Op<"input", [Pure, HasParent<"FunctionOp">]> {
  let summary = "A column of the data, with the batch as its first dimension";
  let arguments = (ins StrAttr:$name);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
}

def EPL_OutputOp : EPL_Op<"output", [HasParent<"FunctionOp">]> {
  let summary = "A named result: a scalar, or a row for each example";
  let arguments = (ins StrAttr:$name, NN_Tensor:$value);
  let assemblyFormat = "$name $value attr-dict `:` type($value)";
  let hasVerifier = 0;
}

def EPL_ReadOp : EPL_Op<"read", [Pure, EPL_UsesSymbols]> {
  let summary = "A parameter's value at the start of the step";
  let arguments = (ins FlatSymbolRefAttr:$parameter);
  let results = (outs NN_Stored:$result);
  let assemblyFormat = "$parameter attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def EPL_WriteOp : EPL_Op<"write", [EPL_UsesSymbols]> {
  let summary = "A parameter's value from the end of the step";
  let arguments = (ins FlatSymbolRefAttr:$parameter, NN_Tensor:$value);
  let assemblyFormat = "$parameter `,` $value attr-dict `:` type($value)";
  let hasVerifier = 0;
}

def EPL_RunValueOp : EPL_Op<"run_value", [Pure]> {
  let summary = "A scalar that only the runtime knows";
  let description = [{
    The `step`, from 1; the `learning_rate` of optimizer `index`; the device's
    `rank` along mesh axis `index`, which along `micro` is the micro-batch;
    or how many of the batch's rows are
    `valid_rows`. The rate is f32, and the others i64.
  }];
  let arguments = (ins EPL_RunValue:$kind, DefaultValuedAttr<I64Attr, "0">:$index);
  let results = (outs 0DTensorOf<[F32, I64]>:$result);
  let assemblyFormat = "$kind (`index` $index^)? attr-dict `:` type($result)";
}

def EPL_GradientOp : EPL_Op<"gradient", [Pure, NN_View, AllTypesMatch<["value", "result"]>, EPL_UsesSymbols]> {
  let summary = "Marks a weight's complete gradient, where the backward pass meets the update";
  let description = [{ With `run`, it is one replica's run of that, as `spread` gives a parameter. }];
  let arguments = (ins FlatSymbolRefAttr:$parameter, NN_Floats:$value, UnitAttr:$flat_shard);
  let results = (outs NN_Floats:$result);
  let assemblyFormat = "(`run` $flat_shard^)? $parameter `,` $value attr-dict `:` type($result)";
  let hasVerifier = 0;
}

//===----------------------------------------------------------------------===//
// Annotations
//===----------------------------------------------------------------------===//

class EPL_ScopeOp<string mnemonic, string what>
    : EPL_Op<mnemonic, [RecursiveMemoryEffects, NoRegionArguments,
                        SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = what;
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$devices, OptionalAttr<StrAttr>:$label);
  let results = (outs Variadic<NN_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `(` $devices `)` (`name` $label^)? (`->` type($results)^)? attr-dict-with-keyword $region
  }];
  let hasVerifier = 0;
  let hasRegionVerifier = 1;
}

def EPL_ReplicateOp : EPL_ScopeOp<"replicate", "A stage whose devices divide the batch">;
def EPL_SplitOp : EPL_ScopeOp<"split", "A stage whose devices divide the weights">;

def EPL_YieldOp : EPL_Op<"yield", [Pure, Terminator, ParentOneOf<["ReplicateOp", "SplitOp"]>]> {
  let summary = "The results of a scope";
  let arguments = (ins Variadic<NN_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let builders = [OpBuilder<(ins), [{ /* no values */ }]>];
  let hasVerifier = 0;
}

//===----------------------------------------------------------------------===//
// Changes of layout
//===----------------------------------------------------------------------===//

def EPL_Summands : NN_TensorOf<[F32, F16, BF16, I64, I32], "f32, f16, bf16, i64 or i32">;

def EPL_AllReduceOp : EPL_Op<"all_reduce", [Pure]> {
  let summary = "Resolves partial values along a mesh axis; several travel as one bucket";
  let arguments = (ins EPL_Combiner:$combiner, StrAttr:$axis, Variadic<EPL_Summands>:$inputs);
  let results = (outs Variadic<EPL_Summands>:$results);
  let assemblyFormat = [{
    $combiner `over` $axis $inputs attr-dict `:` custom<SameTypes>(type($inputs), type($results))
  }];
}

class EPL_ReshardOp<string mnemonic, string what, list<Trait> traits = []>
    : EPL_Op<mnemonic, traits # [Pure, SameOperandsAndResultElementType]> {
  let summary = what;
  let arguments = (ins StrAttr:$axis, NN_Stored:$input, I64Attr:$dim,
                       DefaultValuedAttr<I64Attr, "1">:$groups);
  let results = (outs NN_Stored:$result);
  let assemblyFormat = "`over` $axis $input `dim` $dim (`groups` $groups^)? attr-dict `:` type($input) `->` type($result)";
}

def EPL_AllGatherOp : EPL_ReshardOp<"all_gather", "Makes a split value whole on every device", [NN_Movement]>;
def EPL_ShardOp : EPL_ReshardOp<"shard", "Takes the device's own part of a replicated value",
                                [NN_View, NN_Movement]> {
  let hasCanonicalizeMethod = 1;
}

def EPL_ReduceScatterOp : EPL_ReshardOp<"reduce_scatter",
  "Sums partial values, and leaves each device its own part of the sum">;

def EPL_AllToAllOp : EPL_Op<"all_to_all", [Pure, NN_Movement, SameOperandsAndResultElementType]> {
  let summary = "Moves a split from one dimension to another";
  let description = [{
    The same as an `all_gather` along `dim` followed by a `shard` along
    `toDim`, which differs from it.
  }];
  let arguments = (ins StrAttr:$axis, NN_Stored:$input, I64Attr:$dim, I64Attr:$groups,
                       I64Attr:$toDim, I64Attr:$toGroups);
  let results = (outs NN_Stored:$result);
  let assemblyFormat = [{
    `over` $axis $input `dim` $dim `groups` $groups `to` $toDim `groups` $toGroups
    attr-dict `:` type($input) `->` type($result)
  }];
}

def EPL_ExchangeRowsOp : EPL_Op<"exchange_rows", [Pure, NN_Movement, AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Sends each row to the device that holds its group's matrix, or `back`";
  let description = [{
    `counts[d, g]` is how many rows device d of the axis has for group g, and is
    the same on all of them. Each holds an equal run of the groups. The input is
    sorted by group, and the result by group and then by sender. It has room
    for the rows of all devices; what no row fills means nothing.
  }];
  let arguments = (ins StrAttr:$axis, NN_Stored:$input, NN_Positions:$counts, UnitAttr:$back);
  let results = (outs NN_Stored:$result);
  let assemblyFormat = "`over` $axis $input `by` $counts (`back` $back^)? attr-dict `:` functional-type(operands, results)";
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

class EPL_SameValueOp<string mnemonic, string what, list<Trait> traits = []>
    : EPL_Op<mnemonic, traits # [Pure, NN_Movement, AllTypesMatch<["input", "result"]>]> {
  let summary = what;
  let arguments = (ins NN_Stored:$input);
  let results = (outs NN_Stored:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def EPL_OptimizationBarrierOp : EPL_SameValueOp<"recall", "The same value, from memory, for work that is done again",
                                                [NN_View]> {
  let description = [{
    What is computed from it is not merged with the same work on the input, nor
    on a recall of another `round`, and it runs in the section that needs it.
  }];
  let arguments = (ins NN_Stored:$input, I64Attr:$round);
  let assemblyFormat = "$input `round` $round attr-dict `:` type($result)";
}

def EPL_ToHostOp : EPL_SameValueOp<"to_host", "The same value in host memory"> {
  let description = [{
    An operation on values in host memory runs on the host, and leaves its
    result there. It cannot take values of the device as well.
  }];
}
def EPL_ToDeviceOp : EPL_SameValueOp<"to_device", "The same value in the device's memory">;

//===----------------------------------------------------------------------===//
// Pipelines
//===----------------------------------------------------------------------===//

def EPL_TransferOp : EPL_Op<"transfer", [Pure, NN_Movement, SameOperandsAndResultElementType]> {
  let summary = "The same value in another stage; becomes a send and a receive";
  let description = [{
    With two types, it goes from shard to shard: each stage's devices hold equal
    runs of the value's first dimension, and the stages differ in width.
  }];
  let arguments = (ins NN_Stored:$input);
  let results = (outs NN_Stored:$result);
  let assemblyFormat = "$input attr-dict `:` custom<TypeChange>(type($input), type($result))";
  let extraClassDeclaration = [{ bool isSharded() { return getInput().getType() != getType(); } }];
}

def EPL_SendOp : EPL_Op<"send", [HasParent<"FunctionOp">]> {
  let summary = "Starts to send a value to another stage of the same replica";
  let description = [{
    Device j of that stage receives from device j modulo this stage's width.
    If `sharded`, it instead takes the j-th equal run of all devices' values, end
    to end. A function's `tag` names one send and one receive, which match in order.
  }];
  let arguments = (ins NN_Stored:$value, I64Attr:$peer, I64Attr:$tag, UnitAttr:$sharded);
  let assemblyFormat = "$value `to` $peer `tag` $tag (`sharded` $sharded^)? attr-dict `:` type($value)";
}

def EPL_ReceiveOp : EPL_Op<"receive", [HasParent<"FunctionOp">]> {
  let summary = "Waits for the value of an `epl.send`";
  let arguments = (ins I64Attr:$peer, I64Attr:$tag, UnitAttr:$sharded);
  let results = (outs NN_Stored:$result);
  let assemblyFormat = "`from` $peer `tag` $tag (`sharded` $sharded^)? attr-dict `:` type($result)";
}

def EPL_SectionOp : EPL_Op<"section", [HasParent<"FunctionOp">]> {
  let summary = "Starts a part of the step that the schedule runs as a whole";
  let description = [{
    With micro-batches, a training function is a `prologue`, then the sections
    that run for each micro-batch, in the order that one micro-batch meets them,
    then an `update`. A value is seen by later sections of the same micro-batch,
    and a value of the prologue by all. `chunk` counts the pieces of the model;
    chunk c lies in stage c modulo the number of stages.
  }];
  let arguments = (ins EPL_Phase:$phase, DefaultValuedAttr<I64Attr, "0">:$chunk);
  let assemblyFormat = "$phase (`chunk` $chunk^)? attr-dict";
  let hasVerifier = 0;
}

def EPL_AccumulateOp : EPL_Op<"accumulate", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Combines a value over the micro-batches, for the update section to read";
  let arguments = (ins EPL_Combiner:$combiner, NN_Numbers:$input);
  let results = (outs NN_Numbers:$result);
  let assemblyFormat = "$combiner $input attr-dict `:` type($result)";
  let hasVerifier = 0;
}

#endif // EPL_EPL_OPS
