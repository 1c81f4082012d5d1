// Walks a function's operations, and keeps track of where values lie.

#include "Lowering.h"

#include "../Tensor/Patterns.h"
#include "Storage.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace epl::codegen {

Grouping ungrouped(Value value) {
  Grouping groups;
  for (int64_t dim : rowMajor(value))
    groups.push_back({dim});
  return groups;
}

Value Lowering::use(const View &view, Location loc) {
  awaitBuffer(view.buffer);
  return table.memoryOf(builder, view, loc);
}

void Lowering::append(NestBuilder &nest) {
  for (Buffer *buffer : nest.touched)
    awaitBuffer(buffer);
  builder.insert(nest.finish());
}

nn::Shape Lowering::orderOf(Value value) const {
  if (channelsLast.contains(value))
    return channelsLastOrder(value);
  // Stored as its one user wants it, as when attention's heads are joined.
  if (value.hasOneUse() && nn::rankOf(value) > 2)
    if (auto transpose = dyn_cast<nn::TransposeOp>(*value.user_begin());
        transpose && transpose.getPermutation().back() == nn::rankOf(value) - 1)
      return nn::Shape(transpose.getPermutation());
  return rowMajor(value);
}

View Lowering::newView(Value value, ArrayRef<int64_t> order) {
  Buffer *buffer =
      table.newBuffer(nn::elementTypeOf(value), nn::countOf(value));
  buffer->isOfWeights = ofWeights.contains(value);
  buffer->isOnHost = table.onHost.contains(value);
  return View::dense(buffer, nn::shapeOf(value), order);
}

View Lowering::allocate(Value value, ArrayRef<int64_t> order) {
  View view = newView(value, order);
  setStored(value, view);
  return view;
}

std::optional<View> Lowering::findView(Value value, const Grouping &groups,
                                       const View *source) {
  ArrayRef<int64_t> shape = nn::shapeOf(value);
  NestBuilder probe(table, Nest::Kind::Assign, value.getLoc(), 1);
  SmallVector<Variable> counters;
  Coordinates at(shape.size());
  for (const nn::Shape &group : groups) {
    nn::Shape sizes =
        llvm::map_to_vector(group, [&](int64_t dim) { return shape[dim]; });
    counters.push_back(probe.newCounter(ShapedType::getNumElements(sizes)));
    for (auto [dim, index] :
         llvm::zip(group, unflatten(counters.back(), sizes)))
      at[dim] = index;
  }
  Index position = flatten(at, shape);
  std::optional<std::pair<Buffer *, Index>> found =
      source ? std::pair(source->buffer, probe.addressIn(*source, position))
             : probe.locate(value, position);
  if (!found)
    return std::nullopt;

  const auto &[buffer, address] = *found;
  View view{buffer, address.offset()};
  Index strided(view.offset);
  for (Variable counter : counters) {
    view.shape.push_back(counter.range);
    view.strides.push_back(address.strideAt(counter, 1));
    strided = strided + Index(counter) * view.strides.back();
  }
  return strided == address ? std::optional(view) : std::nullopt;
}

View Lowering::viewOf(Value value, const Grouping &groups,
                      ArrayRef<int64_t> order,
                      function_ref<bool(const View &)> accepts) {
  std::optional<View> view = findView(value, groups);
  if (view && accepts(*view))
    return *view;
  auto [copy, isNew] =
      copies.try_emplace({value.getAsOpaquePointer(), order.vec()});
  if (isNew)
    copy->second = compute(value, order);
  view = findView(value, groups, &copy->second);
  if (!view)
    llvm_unreachable("the order of a copy must suit its grouping");
  return *view;
}

View Lowering::denseView(Value value, ArrayRef<int64_t> order) {
  View found = viewOf(value, ungrouped(value), order,
                      [&](const View &view) { return view.hasOrder(order); });
  found.strides = View::dense(found.buffer, found.shape, order).strides;
  return found;
}

/// Whether nothing but one operation reads the memory behind a value.
static bool hasOneReader(Value value) {
  for (; value.hasOneUse(); value = value.getDefiningOp()->getOperand(0))
    if (!isView(value.getDefiningOp()))
      return true;
  return false;
}

Buffer *Lowering::ownBuffer(Value value, bool overwrites) {
  std::optional<View> view = findView(value, {rowMajor(value)});
  if (view && view->isRowMajor() && (!overwrites || hasOneReader(value))) {
    Buffer *buffer = view->buffer;
    if (buffer->count == nn::countOf(value) && !buffer->isGlobal() &&
        !buffer->isInput && !buffer->parent && !buffer->updates)
      return buffer;
  }
  return compute(value, rowMajor(value)).buffer;
}

Buffer *Lowering::stateBuffer(StringAttr parameter, Value value) {
  Buffer *&buffer = states[parameter];
  if (!buffer) {
    buffer = newView(value, rowMajor(value)).buffer;
    buffer->global = globals.stateOf(parameter);
  }
  return buffer;
}

/// The runtime numbers all axes, whichever of them the mesh has.
static int64_t runIndexOf(RunValueOp op) {
  if (op.getKind() != RunValue::Rank)
    return op.getIndex();
  MeshAttr mesh = op->getParentOfType<ModelOp>().getMeshAttr();
  return axisNumber(mesh.getAxes()[op.getIndex()]);
}

LogicalResult Lowering::lowerOp(Operation *op) {
  if (auto gather = dyn_cast<nn::GatherOp>(op);
      gather && !op->hasAttr(inRangeAttrName))
    checkIndices(op, gather.getIndices(),
                 nn::shapeOf(gather.getInput())[gather.getAxis()]);
  if (auto check = dyn_cast<nn::InRangeOp>(op))
    checkIndices(op, check.getInput(), check.getLimit(), check.getWhat());
  if (isInlinable(op)) {
    if (Value value = op->getResult(0);
        stored.contains(value) && !summedInPlace.contains(value))
      setStored(value, compute(value, orderOf(value)));
    return success();
  }

  bool known = true;
  llvm::TypeSwitch<Operation *>(op)
      .Case<nn::ReduceOp, nn::ScanOp, nn::ScatterAddOp, nn::PadOp, nn::ConcatOp,
            nn::ContractOp, nn::KeyOp, AllReduceOp, AllGatherOp,
            ReduceScatterOp, AllToAllOp, SendOp, ReceiveOp, SectionOp,
            AccumulateOp, fused::MatmulOp, fused::Fp8MatmulOp,
            fused::ColumnSumsOp, fused::ScatterRowsOp>(
          [&](auto typed) { lower(typed); })
      .Case<nn::ArgSortOp, ExchangeRowsOp>([&](auto typed) { lower(typed); })
      .Case<nn::GroupedMatmulOp, nn::GroupedOuterOp>([&](auto grouped) {
        known = grouped.getSorted().has_value();
        if (known)
          lowerGrouped(op);
      })
      .Case<nn::ConvOp, nn::ConvInputGradOp, nn::ConvFilterGradOp>(
          [&](auto) { lowerWindowed(op); })
      .Case<nn::PoolOp, nn::PoolGradOp>([&](auto pool) {
        if (target.traits.hasPoolingLibrary)
          return lowerWindowed(op);
        lowerAsLoops(pool);
      })
      .Case<ToHostOp, ToDeviceOp>([&](auto) { lowerCopy(op); })
      .Case<nn::AttentionOp, nn::AttentionGradOp>(
          [&](auto typed) { lowerAttention(typed); })
      .Case([&](nn::ConstantOp constant) {
        allocate(constant, rowMajor(constant)).buffer->global =
            globals.constantOf(cast<DenseElementsAttr>(constant.getValue()),
                               stageOf(op));
      })
      .Case([&](RunValueOp value) {
        storeRunValue(allocate(value, {}), value.getKind(), runIndexOf(value),
                      value.getLoc());
      })
      .Case([&](ReadOp read) {
        Buffer *state = stateBuffer(read.getParameterAttr().getAttr(), read);
        setStored(read, wholeOf(state));
      })
      .Case([&](WriteOp write) {
        ownBuffer(write.getValue(), /*overwrites=*/false)->updates =
            stateBuffer(write.getParameterAttr().getAttr(), write.getValue());
      })
      .Default([&](Operation *) { known = false; });
  if (known)
    return success();
  return emitError(op->getLoc())
         << op->getName() << " cannot stand in a model in local form";
}

/// Gradients, and what depends on weights or gradients but on no example.
static ValueSet findValuesOfWeights(FunctionOp function) {
  ValueSet values = gradientValues(function);
  OpSet weighted = downstreamOf(function, llvm::IsaPred<ReadOp, GradientOp>);
  OpSet updating = downstreamOf(function, llvm::IsaPred<GradientOp>);
  OpSet data = downstreamOf(function, llvm::IsaPred<InputOp, ReceiveOp>);
  for (Operation *op : weighted)
    if (updating.contains(op) || !data.contains(op))
      values.insert_range(op->getResults());
  return values;
}

LogicalResult Lowering::findHostValues(FunctionOp function) {
  auto isOnHost = [&](Value value) { return table.onHost.contains(value); };
  for (Operation &op : function.getOps()) {
    auto parameter = op.getAttrOfType<FlatSymbolRefAttr>("parameter");
    bool hosted =
        isa<ReadOp, WriteOp>(op)
            ? globals.isOnHost(parameter.getAttr())
            : isa<ToDeviceOp>(op) || llvm::any_of(op.getOperands(), isOnHost);
    if (hosted && !runsOnHost(&op) && !isa<ReadOp, WriteOp, ToDeviceOp>(op))
      return emitError(op.getLoc())
             << op.getName() << " cannot work on host memory";
    auto takesInline = [&](Value operand) {
      auto constant = operand.getDefiningOp<nn::ConstantOp>();
      return constant && isInlinable(constant) && !isa<WriteOp, ToDeviceOp>(op);
    };
    for (Value operand : op.getOperands())
      if (isOnHost(operand) != hosted && !takesInline(operand))
        return emitError(op.getLoc())
               << op.getName() << " mixes host and device memory; copy with "
               << "epl.to_host or epl.to_device";
    if (isa<ToHostOp>(op) || (hosted && !isa<ToDeviceOp>(op)))
      table.onHost.insert_range(op.getResults());
  }
  return success();
}

LogicalResult Lowering::lower(FunctionOp function) {
  if (failed(findHostValues(function)))
    return failure();
  for (auto composite : function.getOps<nn::CompositeOpInterface>())
    if (composite.getKeptUntil() != nn::KeptUntil::End)
      return emitError(composite.getLoc(), "run --nn-decompose first");
  stored = chooseStored(function);
  ofWeights = findValuesOfWeights(function);
  channelsLast = findChannelsLast(function);

  // The runtime fills inputs before the first step, and reads outputs after the
  // last.
  for (InputOp input : function.getOps<InputOp>())
    lower(input);
  storeRanks(function, /*inTime=*/false);
  startSums(function);
  for (Operation &op : function.getOps())
    if (!isa<InputOp, OutputOp>(op) && failed(lowerOp(&op)))
      return failure();
  for (OutputOp output : function.getOps<OutputOp>())
    lower(output);
  awaitAll();
  table.finish();
  return success();
}

} // namespace epl::codegen
