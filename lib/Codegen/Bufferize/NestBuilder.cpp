#include "NestBuilder.h"

#include "../Kernel/Arithmetic.h"
#include "epl/Transforms/Dataflow.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace epl::codegen {

NestBuilder::NestBuilder(BufferTable &table, Nest::Kind kind, Location loc,
                         int64_t parallelRange, int64_t serialRange)
    : parallel{ParallelCounter, parallelRange},
      serial{SerialCounter, serialRange}, b(loc, loc.getContext()),
      table(table),
      nest(b.create<exec::NestOp>(kind, parallelRange, serialRange)) {
  b.setInsertionPointToStart(&nest->getRegion().emplaceBlock());
}

exec::NestOp NestBuilder::finish() {
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(*nest->getBody())))
    if (op.getNumResults() > 0 && op.use_empty())
      op.erase();
  return nest.release();
}

Variable NestBuilder::newCounter(int64_t range) {
  bounds.emplace_back();
  return {static_cast<unsigned>(exec::firstBoundVariable + bounds.size() - 1),
          range};
}

Variable NestBuilder::bounded(Value value, int64_t range) {
  auto [entry, isNew] = variables.try_emplace({value, range});
  if (isNew) {
    entry->second = newCounter(range);
    bounds.back() = b.create<exec::BoundOp>(b.getIndexType(), value, range);
  }
  return entry->second;
}

Value NestBuilder::valueOf(const Index &index, Type type) {
  Value &value = known[{type.getAsOpaquePointer(), index}];
  if (!value) {
    auto [numbers, operands] = encode(index, bounds);
    // Only a nest that is thrown away has further counters.
    llvm::erase(operands, Value());
    value = b.create<exec::PositionOp>(type, numbers, operands);
  }
  return value;
}

Value NestBuilder::memoryOf(Buffer *buffer) {
  touched.insert(buffer);
  return table.memoryOf(buffer, b.getLoc());
}

Value NestBuilder::load(Buffer *buffer, const Index &address) {
  Value &value = known[{buffer, address}];
  if (!value) {
    auto [numbers, operands] = encode(address, bounds);
    value = b.create<exec::LoadOp>(buffer->element, memoryOf(buffer), numbers,
                                   operands);
  }
  return value;
}

void NestBuilder::store(Value value, Buffer *buffer, const Index &address,
                        Combiner combiner, Value condition) {
  auto [numbers, operands] = encode(address, bounds);
  b.create<exec::StoreOp>(value, memoryOf(buffer), condition, combiner, numbers,
                          operands);
}

void NestBuilder::sumColumns(Value value, Buffer *buffer, int64_t columns,
                             int64_t chunk) {
  b.create<exec::SumColumnsOp>(value, memoryOf(buffer), columns, chunk);
}

Coordinates NestBuilder::coordinates(const Index &position,
                                     ArrayRef<int64_t> shape) {
  if (std::optional<Coordinates> plain = position.tryCoordinates(shape))
    return *plain;
  Variable whole = bounded(valueOf(position, b.getIndexType()),
                           ShapedType::getNumElements(shape));
  return unflatten(whole, shape);
}

Index NestBuilder::addressIn(const View &view, const Index &position) {
  if (view.isRowMajor())
    return position + view.offset;
  return dot(coordinates(position, view.shape), view.strides) + view.offset;
}

Index NestBuilder::tablePosition(Value table, Value indices, int64_t axis,
                                 int64_t batch, ArrayRef<Index> entry) {
  int64_t picked = nn::rankOf(indices) - batch;
  Coordinates inIndices(entry.take_front(batch));
  llvm::append_range(inIndices, entry.slice(axis, picked));
  Value index = elementOf(indices, flatten(inIndices, nn::shapeOf(indices)));

  Coordinates inTable(entry.take_front(axis));
  inTable.push_back(bounded(index, nn::shapeOf(table)[axis]));
  llvm::append_range(inTable, entry.drop_front(axis + picked));
  return flatten(inTable, nn::shapeOf(table));
}

Index NestBuilder::positionInWhole(Value part, Value whole, StringAttr axis,
                                   int64_t dim, int64_t groups,
                                   const Index &position) {
  Coordinates at = coordinates(position, nn::shapeOf(part));
  int64_t run = nn::shapeOf(part)[dim] / groups;
  int64_t devices = nn::shapeOf(whole)[dim] / groups / run;
  Coordinates local = coordinates(at[dim], {groups, run});
  Buffer *rank = table.ranks.at({axis, table.onHost.contains(part)});
  at[dim] = flatten({local[0], bounded(load(rank, 0), devices), local[1]},
                    {groups, devices, run});
  return flatten(at, nn::shapeOf(whole));
}

Index NestBuilder::sourcePosition(Operation *op, const Index &position) {
  if (isa<nn::ReshapeOp, nn::InRangeOp, GradientOp, OptimizationBarrierOp>(op))
    return position;
  if (auto shard = dyn_cast<ShardOp>(op))
    return positionInWhole(shard, shard.getInput(), shard.getAxisAttr(),
                           shard.getDim(), shard.getGroups(), position);
  Coordinates at = coordinates(position, nn::shapeOf(op->getResult(0)));
  if (auto gather = dyn_cast<nn::GatherOp>(op))
    return tablePosition(gather.getInput(), gather.getIndices(),
                         gather.getAxis(), gather.getBatch(), at);

  ArrayRef<int64_t> source = nn::shapeOf(op->getOperand(0));
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](nn::BroadcastOp broadcast) {
        at = llvm::map_to_vector(broadcast.getDims(),
                                 [&](int64_t dim) { return at[dim]; });
      })
      .Case([&](nn::TransposeOp transpose) {
        at = applyPermutation(
            at, invertPermutationVector(transpose.getPermutation()));
      })
      .Case([&](nn::SliceOp slice) {
        for (auto [coordinate, start, step] :
             llvm::zip(at, slice.getStarts(), slice.getSteps()))
          coordinate = coordinate * step + start;
      });
  return flatten(at, source);
}

Value NestBuilder::compute(Operation *op, const Index &position) {
  Value result = op->getResult(0);
  if (isView(op) || isa<nn::GatherOp>(op))
    return elementOf(op->getOperand(0), sourcePosition(op, position));
  if (auto literal = dyn_cast<nn::ConstantOp>(op))
    return b.create<arith::ConstantOp>(
        cast<TypedAttr>(literal.getValue().getSplatValue<Attribute>()));
  if (auto iota = dyn_cast<nn::IotaOp>(op)) {
    bool numbersAll =
        iota.getSteps() == ArrayRef(computeSuffixProduct(nn::shapeOf(result)));
    return valueOf(numbersAll ? position
                              : dot(coordinates(position, nn::shapeOf(result)),
                                    iota.getSteps()),
                   nn::elementTypeOf(result));
  }

  SmallVector<Value, 3> operands;
  for (Value operand : op->getOperands())
    operands.push_back(
        elementOf(operand, nn::rankOf(operand) == 0 ? Index() : position));
  return emitElement(b, op, operands);
}

Value NestBuilder::elementOf(Value tensor, const Index &position) {
  if (auto view = table.stored.find(tensor); view != table.stored.end())
    return load(view->second.buffer, addressIn(view->second, position));
  Value &value = known[{tensor.getAsOpaquePointer(), position}];
  if (!value)
    value = compute(tensor.getDefiningOp(), position);
  return value;
}

std::optional<std::pair<Buffer *, Index>> NestBuilder::locate(Value tensor,
                                                              Index position) {
  for (; !table.stored.contains(tensor);
       tensor = tensor.getDefiningOp()->getOperand(0)) {
    if (!isView(tensor.getDefiningOp()))
      return std::nullopt;
    position = sourcePosition(tensor.getDefiningOp(), position);
  }
  const View &view = table.stored.at(tensor);
  return std::pair(view.buffer, addressIn(view, position));
}

} // namespace epl::codegen
