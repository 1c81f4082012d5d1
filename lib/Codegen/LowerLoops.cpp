// The loop nests of the operations that generated kernels compute.

#include "Fusion/Loops.h"
#include "Lowering.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace epl::codegen {

/// Coordinates in `shape`, with `serial` counting through the `axes` and
/// `parallel` through the rest.
static Coordinates domainOf(const Nest &nest, ArrayRef<int64_t> shape,
                            ArrayRef<int64_t> axes) {
  nn::Shape kept = nn::otherDims(std::ssize(shape), axes);
  Coordinates at(shape.size());
  for (auto [dim, index] :
       llvm::zip(kept, unflatten(nest.parallel, nn::withoutAxes(shape, axes))))
    at[dim] = index;
  for (auto [dim, index] :
       llvm::zip(axes, unflatten(nest.serial, nn::withoutAxes(shape, kept))))
    at[dim] = index;
  return at;
}

Nest Lowering::newNest(Nest::Kind kind, Location loc, int64_t parallel,
                       int64_t serial) {
  return {kind, loc, formulas.counter(ParallelCounter, parallel),
          formulas.counter(SerialCounter, serial)};
}

/// Copies `part` to where `window` says, walking that memory in order.
void Lowering::place(Value part, const View &window, Location loc) {
  nn::Shape order = nn::otherDims(std::ssize(window.shape), {});
  llvm::stable_sort(order, [&](int64_t a, int64_t b) {
    return window.strides[a] > window.strides[b];
  });
  Nest nest = newNest(Nest::Kind::Assign, loc, nn::countOf(part));
  Coordinates at = applyPermutation(
      unflatten(nest.parallel, applyPermutation(window.shape, order)),
      invertPermutationVector(order));
  nest.stores.push_back({window.buffer, dot(at, window.strides) + window.offset,
                         formulas.elementOf(part, flatten(at, window.shape))});
  schedule.append(std::move(nest));
}

View Lowering::compute(Value value, ArrayRef<int64_t> order) {
  View view = newView(value, order);
  place(value, view, value.getLoc());
  return view;
}

void Lowering::clear(Buffer *buffer, Location loc, nn::Reduction kind) {
  Nest nest = newNest(Nest::Kind::Assign, loc, buffer->count);
  TypedAttr neutral = nn::identityOf(kind, buffer->element);
  nest.stores.push_back({buffer, nest.parallel, formulas.constant(neutral)});
  schedule.append(std::move(nest));
}

void Lowering::lower(nn::ReduceOp op) {
  Value input = op.getInput();
  int64_t kept = nn::countOf(op);
  Nest nest =
      newNest(Nest::Kind::Reduce, op.getLoc(), kept, nn::countOf(input) / kept);
  nest.reduction = op.getKind();
  Coordinates at = domainOf(nest, nn::shapeOf(input), op.getAxes());
  nest.stores.push_back(
      {allocate(op, rowMajor(op)).buffer, nest.parallel,
       formulas.elementOf(input, flatten(at, nn::shapeOf(input)))});
  schedule.append(std::move(nest));
}

void Lowering::lower(nn::ScanOp op) {
  ArrayRef<int64_t> shape = nn::shapeOf(op);
  int64_t axis = op.getAxis();
  Nest nest = newNest(Nest::Kind::Scan, op.getLoc(),
                      nn::countOf(op) / shape[axis], shape[axis]);
  Coordinates at = domainOf(nest, shape, axis);
  if (op.getReverse())
    at[axis] = at[axis] * -1 + (shape[axis] - 1);
  Index position = flatten(at, shape);
  nest.stores.push_back({allocate(op, rowMajor(op)).buffer, position,
                         formulas.elementOf(op.getInput(), position)});
  schedule.append(std::move(nest));
}

// One task adds all the entries of its columns, in order, so that repeated
// indices need no atomics and give the same sum in every run.
void Lowering::lower(nn::ScatterAddOp op) {
  int64_t axis = op.getAxis(), batch = op.getBatch();
  checkIndices(op, op.getIndices(), nn::shapeOf(op)[axis]);
  Buffer *table = claimSum(op);
  if (!table) {
    table = allocate(op, rowMajor(op)).buffer;
    clear(table, op.getLoc());
  }

  ArrayRef<int64_t> shape = nn::shapeOf(op.getInput());
  ArrayRef<int64_t> picked = nn::shapeOf(op.getIndices()).drop_front(batch);
  int64_t entries = ShapedType::getNumElements(picked);
  Nest nest = newNest(Nest::Kind::Scatter, op.getLoc(),
                      nn::countOf(op.getInput()) / entries, entries);
  Coordinates at = domainOf(
      nest, shape,
      llvm::to_vector(llvm::seq<int64_t>(axis, axis + std::ssize(picked))));
  nest.stores.push_back(
      {table, formulas.tablePosition(op, op.getIndices(), axis, batch, at),
       formulas.elementOf(op.getInput(), flatten(at, shape))});
  schedule.append(std::move(nest));
}

/// Each micro-batch fills in its own rows.
void Lowering::collect(AllGatherOp op) {
  Value part = op.getInput();
  Nest nest = newNest(Nest::Kind::Assign, op.getLoc(), nn::countOf(part));
  nest.stores.push_back(
      {allocate(op, rowMajor(op)).buffer,
       formulas.positionInWhole(part, op, op.getAxisAttr(), op.getDim(),
                                op.getGroups(), nest.parallel),
       formulas.elementOf(part, nest.parallel)});
  schedule.append(std::move(nest));
}

void Lowering::lower(nn::PadOp op) {
  View window = allocate(op, orderOf(op));
  clear(window.buffer, op.getLoc());
  window.shape = nn::Shape(nn::shapeOf(op.getInput()));
  for (auto [stride, start, step] :
       llvm::zip(window.strides, op.getStarts(), op.getSteps())) {
    window.offset += start * stride;
    stride *= step;
  }
  place(op.getInput(), window, op.getLoc());
}

void Lowering::lower(nn::ConcatOp op) {
  View window = allocate(op, orderOf(op));
  for (Value input : op.getInputs()) {
    window.shape = nn::Shape(nn::shapeOf(input));
    place(input, window, op.getLoc());
    window.offset += window.shape[op.getAxis()] * window.strides[op.getAxis()];
  }
}

} // namespace epl::codegen
