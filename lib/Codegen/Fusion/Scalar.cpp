#include "Scalar.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace epl::codegen {

View View::dense(Buffer *buffer, ArrayRef<int64_t> shape,
                 ArrayRef<int64_t> order) {
  nn::Shape physical = computeSuffixProduct(applyPermutation(shape, order));
  return {buffer, 0, nn::Shape(shape),
          applyPermutation(physical, invertPermutationVector(order))};
}

bool View::hasOrder(ArrayRef<int64_t> order) const {
  nn::Shape expected = dense(buffer, shape, order).strides;
  return llvm::all_of(order, [&](int64_t dim) {
    return shape[dim] == 1 || strides[dim] == expected[dim];
  });
}

bool View::isRowMajor() const {
  return hasOrder(nn::otherDims(std::ssize(shape), {}));
}

const Scalar *Formulas::make(Scalar scalar) {
  return &scalars.emplace_back(std::move(scalar));
}

Variable Formulas::counter(unsigned role, int64_t range) {
  auto [entry, isNew] = variables.try_emplace(
      {nullptr, role, range}, static_cast<unsigned>(definitions.size()), range);
  if (isNew)
    definitions.push_back(nullptr);
  return entry->second;
}

Variable Formulas::bounded(const Scalar *value, int64_t range) {
  auto [entry, isNew] = variables.try_emplace(
      {value, 0, range}, static_cast<unsigned>(definitions.size()), range);
  if (isNew)
    definitions.push_back(value);
  return entry->second;
}

const Scalar *Formulas::constant(TypedAttr value) {
  return make({Scalar::Kind::Constant, value.getType(), value});
}

const Scalar *Formulas::positionValue(const Index &index, Type type) {
  return make({Scalar::Kind::Position, type, {}, index});
}

const Scalar *Formulas::load(Buffer *buffer, const Index &address) {
  const Scalar *&scalar = known[{buffer, address}];
  if (!scalar)
    scalar = make({Scalar::Kind::Load, buffer->element, {}, address, buffer});
  return scalar;
}

Coordinates Formulas::coordinates(const Index &position,
                                  ArrayRef<int64_t> shape) {
  if (std::optional<Coordinates> plain = position.tryCoordinates(shape))
    return *plain;
  Variable whole = bounded(positionValue(position, /*type=*/{}),
                           ShapedType::getNumElements(shape));
  return unflatten(whole, shape);
}

Index Formulas::addressIn(const View &view, const Index &position) {
  if (view.isRowMajor())
    return position + view.offset;
  return dot(coordinates(position, view.shape), view.strides) + view.offset;
}

Index Formulas::tablePosition(Value table, Value indices, int64_t axis,
                              int64_t batch, ArrayRef<Index> entry) {
  int64_t picked = nn::rankOf(indices) - batch;
  Coordinates inIndices(entry.take_front(batch));
  llvm::append_range(inIndices, entry.slice(axis, picked));
  const Scalar *index =
      elementOf(indices, flatten(inIndices, nn::shapeOf(indices)));

  Coordinates inTable(entry.take_front(axis));
  inTable.push_back(bounded(index, nn::shapeOf(table)[axis]));
  llvm::append_range(inTable, entry.drop_front(axis + picked));
  return flatten(inTable, nn::shapeOf(table));
}

Index Formulas::positionInWhole(Value part, Value whole, StringAttr axis,
                                int64_t dim, int64_t groups,
                                const Index &position) {
  Coordinates at = coordinates(position, nn::shapeOf(part));
  int64_t run = nn::shapeOf(part)[dim] / groups;
  int64_t devices = nn::shapeOf(whole)[dim] / groups / run;
  Coordinates local = coordinates(at[dim], {groups, run});
  Buffer *rank = ranks.at({axis, onHost.contains(part)});
  at[dim] = flatten({local[0], bounded(load(rank, 0), devices), local[1]},
                    {groups, devices, run});
  return flatten(at, nn::shapeOf(whole));
}

Index Formulas::sourcePosition(Operation *op, const Index &position) {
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

const Scalar *Formulas::compute(Operation *op, const Index &position) {
  Value result = op->getResult(0);
  if (isView(op) || isa<nn::GatherOp>(op))
    return elementOf(op->getOperand(0), sourcePosition(op, position));
  if (auto literal = dyn_cast<nn::ConstantOp>(op))
    return constant(
        cast<TypedAttr>(literal.getValue().getSplatValue<Attribute>()));
  if (auto iota = dyn_cast<nn::IotaOp>(op)) {
    bool numbersAll =
        iota.getSteps() == ArrayRef(computeSuffixProduct(nn::shapeOf(result)));
    return positionValue(
        numbersAll
            ? position
            : dot(coordinates(position, nn::shapeOf(result)), iota.getSteps()),
        nn::elementTypeOf(result));
  }
  Scalar applied{Scalar::Kind::Apply, nn::elementTypeOf(result)};
  applied.op = op;
  for (Value operand : op->getOperands())
    applied.operands.push_back(
        elementOf(operand, nn::rankOf(operand) == 0 ? Index() : position));
  return make(std::move(applied));
}

const Scalar *Formulas::elementOf(Value value, const Index &position) {
  if (auto view = stored.find(value); view != stored.end())
    return load(view->second.buffer, addressIn(view->second, position));
  const Scalar *&scalar = known[{value.getAsOpaquePointer(), position}];
  if (!scalar)
    scalar = compute(value.getDefiningOp(), position);
  return scalar;
}

void Formulas::walk(ArrayRef<const Scalar *> roots, ArrayRef<Index> indices,
                    function_ref<void(const Scalar &)> visit) const {
  llvm::SetVector<const Scalar *> reached(roots.begin(), roots.end());
  auto reachVariables = [&](const Index &index) {
    for (Digit digit : index.digits())
      if (const Scalar *definition = definitionOf(digit.variable))
        reached.insert(definition);
  };
  llvm::for_each(indices, reachVariables);
  // NOLINTNEXTLINE(modernize-loop-convert): the set grows on the way.
  for (size_t next = 0; next < reached.size(); ++next) {
    const Scalar *scalar = reached[next];
    visit(*scalar);
    reached.insert_range(scalar->operands);
    reachVariables(scalar->index);
  }
}

} // namespace epl::codegen
