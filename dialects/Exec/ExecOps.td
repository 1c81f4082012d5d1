// The exec dialect: the program of one rank.

#ifndef EPL_EXEC_OPS
#define EPL_EXEC_OPS

include "EPL/EPLBase.td"
include "Exec/ExecBase.td"
include "mlir/IR/SymbolInterfaces.td"

def Exec_Dialect : Dialect {
  let name = "exec";
  let cppNamespace = "::epl::exec";
  let summary = "One rank's buffers, kernel launches, library calls and communication";
  let description = [{
    Operations run in order. Memory is named by memrefs, which all end up in one
    arena, or in a second one if their memory space is `"host"`. Booleans are
    stored as `i8`.
  }];
  let dependentDialects = ["::epl::EPLDialect"];
  let useDefaultTypePrinterParser = 1;
}

def Exec_EventType : TypeDef<Exec_Dialect, "Event"> {
  let mnemonic = "event";
  let summary = "Communication or a copy that has started";
}

def Exec_Count : ConfinedAttr<I64Attr, [IntPositive]> {
  let returnType = "int64_t";
}

def Exec_View : StaticShapeMemRefOf<[F32, F16, BF16, I64, I32, I8]>;
def Exec_Dense : ConfinedType<Exec_View,
  [CPred<"::llvm::cast<::mlir::MemRefType>($_self).getLayout().isIdentity()">],
  "memref with a static shape and no strides", "::mlir::MemRefType">;

class Exec_Op<string mnemonic, list<Trait> traits = []> : Op<Exec_Dialect, mnemonic, traits>;
class Exec_StepOp<string mnemonic, list<Trait> traits = []>
    : Exec_Op<mnemonic, !listconcat(traits, [HasParent<"FunctionOp">])>;

defvar Exec_UsesSymbols = DeclareOpInterfaceMethods<SymbolUserOpInterface>;
defvar Exec_Offset = (ins OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$offset);

def Exec_ProgramOp : Exec_Op<"program", [IsolatedFromAbove, SymbolTable, SingleBlock,
                                         NoTerminator, NoRegionArguments]> {
  let summary = "State, constants, kernels and functions";
  let description = [{
    A kernel is a `func.func` that takes flat buffers and the number of a task.
    `widths` gives each stage's devices in one replica. Memory planning sets each
    stage's `arena` and `host` arena, in bytes, and every `at`.
  }];
  let arguments = (ins EPL_MeshAttr:$mesh, DenseI64ArrayAttr:$tensor_parallel_sizes, I64Attr:$batch,
                       DenseF64ArrayAttr:$learning_rates, OptionalAttr<DenseI64ArrayAttr>:$arena,
                       OptionalAttr<DenseI64ArrayAttr>:$host);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `mesh` $mesh `widths` $tensor_parallel_sizes `batch` $batch `learning_rates` $learning_rates (`arena` $arena^)?
    (`host` $host^)? attr-dict-with-keyword $region
  }];
}

def Exec_StateOp : Exec_Op<"state", [Symbol, HasParent<"ProgramOp">]> {
  let summary = "The memory of an `epl.parameter`, whose name is `label`";
  let arguments = !con((ins SymbolNameAttr:$sym_name, StrAttr:$label, TypeAttrOf<Exec_Dense>:$type,
                            EPL_Role:$role, OptionalAttr<EPL_InitAttr>:$init,
                            OptionalAttr<StrArrayAttr>:$aliases, DefaultValuedAttr<I64Attr, "0">:$stage,
                            OptionalAttr<DenseI64ArrayAttr>:$shard,
                            OptionalAttr<DenseI64ArrayAttr>:$unsharded_shape), Exec_Offset);
  let assemblyFormat = [{
    $sym_name $role $label `:` $type
    (`init` $init^)? (`aliases` $aliases^)? (`stage` $stage^)? (`shard` $shard^)?
    (`spread` $unsharded_shape^)? (`at` $offset^)? attr-dict
  }];
}

def Exec_Literal : ConfinedAttr<ElementsAttr, [AttrConstraint<
  CPred<"::llvm::isa<::mlir::DenseElementsAttr>($_self) && "
        "::llvm::cast<::mlir::ElementsAttr>($_self).getElementType().isIntOrFloat()">,
  "that is a dense literal of numbers">]>;

def Exec_ConstantOp : Exec_Op<"constant", [Symbol, HasParent<"ProgramOp">]> {
  let summary = "Memory filled once from the executable";
  let arguments = !con((ins SymbolNameAttr:$sym_name, Exec_Literal:$value,
                            DefaultValuedAttr<I64Attr, "0">:$stage), Exec_Offset);
  let assemblyFormat = "$sym_name (`stage` $stage^)? (`at` $offset^)? attr-dict `=` $value";
}

def Exec_CacheOp : Exec_Op<"cache", [Symbol, HasParent<"ProgramOp">]> {
  let summary = "Memory that keeps a value made from state between steps, and is never saved";
  let arguments = !con((ins SymbolNameAttr:$sym_name, TypeAttrOf<Exec_Dense>:$type,
                            DefaultValuedAttr<I64Attr, "0">:$stage), Exec_Offset);
  let assemblyFormat = "$sym_name `:` $type (`stage` $stage^)? (`at` $offset^)? attr-dict";
}

def Exec_FunctionOp : Exec_Op<"function", [IsolatedFromAbove, SingleBlock, NoTerminator,
                                           NoRegionArguments, HasParent<"ProgramOp">]> {
  let summary = "The work for one batch";
  let description = [{
    `setup` fills the caches, once the state is loaded. A `schedule` lists the runs of its sections, three numbers each: the section,
    the micro-batch and its slot. Buffers that carry a micro-batch from one section
    to another lie in the `frame` [offset, bytes], of which each slot has a copy.
  }];
  let arguments = (ins Exec_Purpose:$purpose, UnitAttr:$padded, DefaultValuedAttr<I64Attr, "0">:$stage,
                       OptionalAttr<DenseI64ArrayAttr>:$schedule, OptionalAttr<DenseI64ArrayAttr>:$frame);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $purpose (`padded` $padded^)? (`stage` $stage^)? (`schedule` $schedule^)? (`frame` $frame^)?
    attr-dict-with-keyword $region
  }];
}

def Exec_SectionOp : Exec_StepOp<"section"> {
  let summary = "Starts the next section; the first and the last run once in a step";
  let assemblyFormat = "attr-dict";
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

def Exec_BufferOp : Exec_StepOp<"buffer"> {
  let summary = "Memory that lives from its first use to its last";
  let description = [{
    Until kernels are emitted, it may lie `in` another from element `start`, hold
    the next value of the state that it `updates`, or be `private` to one fusion.
  }];
  let arguments = !con((ins Optional<Exec_Dense>:$parent, DefaultValuedAttr<I64Attr, "0">:$start,
                            OptionalAttr<FlatSymbolRefAttr>:$updates, UnitAttr:$is_private), Exec_Offset);
  let results = (outs Exec_Dense:$result);
  let builders = [OpBuilder<(ins "::mlir::MemRefType":$type), [{ $_state.addTypes(type); }]>];
  let assemblyFormat = [{
    (`in` `(` $parent^ `:` type($parent) `)`)? (`from` $start^)? (`updates` $updates^)? (`private` $is_private^)?
    (`at` $offset^)? attr-dict `:` type($result)
  }];
}

def Exec_GlobalOp : Exec_StepOp<"global", [Pure, Exec_UsesSymbols]> {
  let summary = "The memory of a state, constant or cache";
  let arguments = (ins FlatSymbolRefAttr:$name);
  let results = (outs Exec_Dense:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
}

def Exec_ViewOp : Exec_StepOp<"view", [Pure, SameOperandsAndResultElementType]> {
  let summary = "A part of some memory, from element `start`, with the result's shape and strides";
  let arguments = (ins Exec_Dense:$source, I64Attr:$start);
  let results = (outs Exec_View:$result);
  let assemblyFormat = "$source `from` $start attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

class Exec_PortOp<string mnemonic, string what> : Exec_StepOp<mnemonic> {
  let summary = what;
  let arguments = (ins StrAttr:$name, Exec_Dense:$memory);
  let assemblyFormat = "$name $memory attr-dict `:` type($memory)";
}

def Exec_InputOp : Exec_PortOp<"input", "Memory that holds a column when the function starts">;
def Exec_OutputOp : Exec_PortOp<"output", "Memory that holds a result when the function ends">;

//===----------------------------------------------------------------------===//
// Work
//===----------------------------------------------------------------------===//

def Exec_LaunchOp : Exec_StepOp<"launch", [Exec_UsesSymbols]> {
  let summary = "Runs the independent tasks of a kernel; its buffers do not overlap";
  let description = [{ They lie in one memory space. If that is `"host"`, the host runs it. }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, ConfinedAttr<I64Attr, [IntPositive]>:$tasks,
                       Variadic<Exec_Dense>:$buffers);
  let assemblyFormat = "$kernel `tasks` $tasks `(` $buffers `)` attr-dict `:` type($buffers)";
}

include "Exec/Kernels.td"
include "Exec/LibraryCalls.td"

def Exec_RunValueOp : Exec_StepOp<"run_value"> {
  let summary = "Stores the value of an `epl.run_value`";
  let arguments = (ins EPL_RunValue:$kind, I64Attr:$index, Exec_Dense:$memory);
  let assemblyFormat = "$kind `index` $index `into` $memory attr-dict `:` type($memory)";
}

def Exec_KeyOp : Exec_StepOp<"key"> {
  let summary = "Stores the value of an `nn.key`";
  let arguments = (ins I64Attr:$stream, Exec_Dense:$memory);
  let assemblyFormat = "`stream` $stream `into` $memory attr-dict `:` type($memory)";
}

def Exec_CheckIndicesOp : Exec_StepOp<"check_indices"> {
  let summary = "Fails the job unless all values lie in [0, `limit`)";
  let arguments = (ins StrAttr:$what, Exec_Dense:$memory, I64Attr:$limit);
  let assemblyFormat = "$what $memory `below` $limit attr-dict `:` type($memory)";
}

//===----------------------------------------------------------------------===//
// Communication
//===----------------------------------------------------------------------===//

class Exec_CollectiveOp<string mnemonic> : Exec_StepOp<mnemonic> {
  let results = (outs Exec_EventType:$event);
  let hasVerifier = 1;
}

def Exec_AllReduceOp : Exec_CollectiveOp<"all_reduce"> {
  let summary = "Starts to combine the ranks' memory, in place";
  let arguments = (ins EPL_Combiner:$combiner, StrAttr:$axis, Exec_Dense:$memory);
  let assemblyFormat = "$combiner `over` $axis $memory attr-dict `:` type($memory)";
}

class Exec_ExchangeOp<string mnemonic, string what> : Exec_CollectiveOp<mnemonic> {
  let summary = what;
  let arguments = (ins StrAttr:$axis, Exec_Dense:$source, Exec_Dense:$memory);
  let assemblyFormat = "`over` $axis $source `into` $memory attr-dict `:` type($source) `,` type($memory)";
}

def Exec_AllGatherOp : Exec_ExchangeOp<"all_gather", "Starts to gather the ranks' memory, in rank order">;
def Exec_ReduceScatterOp : Exec_ExchangeOp<"reduce_scatter",
  "Starts to sum the r-th part of every rank's source into rank r's memory">;
def Exec_AllToAllOp : Exec_ExchangeOp<"all_to_all",
  "Starts to move the r-th part of rank s's source to the s-th part of rank r's memory">;

def Exec_ExchangeRowsOp : Exec_StepOp<"exchange_rows"> {
  let summary = "Moves rows as `epl.exchange_rows` does, and waits for them";
  let description = [{ With `known`, the host has read these counts for an earlier exchange. }];
  let arguments = (ins StrAttr:$axis, Exec_Dense:$source, Exec_Dense:$counts, Exec_Dense:$memory,
                       Exec_Count:$row_bytes, UnitAttr:$back, UnitAttr:$known);
  let assemblyFormat = [{
    `over` $axis $source `by` $counts `into` $memory `row_bytes` $row_bytes (`back` $back^)? (`known` $known^)?
    attr-dict `:` type($source) `,` type($counts) `,` type($memory)
  }];
}

class Exec_MessageOp<string mnemonic, string what> : Exec_StepOp<mnemonic> {
  let summary = what;
  let arguments = (ins Exec_Dense:$memory, I64Attr:$peer, I64Attr:$tag, UnitAttr:$sharded);
  let assemblyFormat = "$memory `peer` $peer `tag` $tag (`sharded` $sharded^)? attr-dict `:` type($memory)";
}

def Exec_SendOp : Exec_MessageOp<"send",
  "Starts a send, whose memory is in use until the step ends or its slot is taken again">;
def Exec_ReceiveOp : Exec_MessageOp<"receive", "Waits for a message from another stage">;

def Exec_CopyOp : Exec_CollectiveOp<"copy"> {
  let summary = "Starts a copy between the device's memory and the host's";
  let arguments = (ins Exec_Dense:$source, Exec_Dense:$memory);
  let assemblyFormat = "$source `into` $memory attr-dict `:` type($source) `,` type($memory)";
}

def Exec_WaitOp : Exec_StepOp<"wait"> {
  let summary = "Waits for a collective or a copy, whose memory is in use until here";
  let arguments = (ins Exec_EventType:$event);
  let assemblyFormat = "$event attr-dict";
}

#endif // EPL_EXEC_OPS
