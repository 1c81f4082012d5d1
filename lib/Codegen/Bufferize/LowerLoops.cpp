// The loop nests of the operations that generated kernels compute.

#include "Lowering.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace epl::codegen {

/// Coordinates in `shape`, with `serial` counting through the `axes` and
/// `parallel` through the rest.
static Coordinates domainOf(const NestBuilder &nest, ArrayRef<int64_t> shape,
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

/// Copies `part` to where `window` says, walking that memory in order.
void Lowering::place(Value part, const View &window, Location loc) {
  nn::Shape order = nn::otherDims(std::ssize(window.shape), {});
  llvm::stable_sort(order, [&](int64_t a, int64_t b) {
    return window.strides[a] > window.strides[b];
  });
  NestBuilder nest(table, Nest::Kind::Assign, loc, nn::countOf(part));
  Coordinates at = coordinatesIn(nest.parallel, window.shape, order);
  nest.store(nest.elementOf(part, flatten(at, window.shape)), window.buffer,
             dot(at, window.strides) + window.offset);
  append(nest);
}

View Lowering::compute(Value value, ArrayRef<int64_t> order) {
  View view = newView(value, order);
  place(value, view, value.getLoc());
  return view;
}

void Lowering::clear(Buffer *buffer, Location loc, nn::Reduction kind) {
  NestBuilder nest(table, Nest::Kind::Assign, loc, buffer->count);
  TypedAttr neutral = nn::identityOf(kind, buffer->element);
  nest.store(nest.b.create<arith::ConstantOp>(neutral), buffer, nest.parallel);
  append(nest);
}

void Lowering::lower(nn::ReduceOp op) {
  Value input = op.getInput();
  int64_t kept = nn::countOf(op);
  NestBuilder nest(table, Nest::Kind::Reduce, op.getLoc(), kept,
                   nn::countOf(input) / kept);
  Coordinates at = domainOf(nest, nn::shapeOf(input), op.getAxes());
  nest.store(nest.elementOf(input, flatten(at, nn::shapeOf(input))),
             allocate(op, rowMajor(op)).buffer, nest.parallel,
             op.getKind() == nn::Reduction::Sum   ? Combiner::Sum
             : op.getKind() == nn::Reduction::Max ? Combiner::Max
                                                  : Combiner::Min);
  append(nest);
}

void Lowering::lower(nn::ScanOp op) {
  ArrayRef<int64_t> shape = nn::shapeOf(op);
  int64_t axis = op.getAxis();
  NestBuilder nest(table, Nest::Kind::Scan, op.getLoc(),
                   nn::countOf(op) / shape[axis], shape[axis]);
  Coordinates at = domainOf(nest, shape, axis);
  if (op.getReverse())
    at[axis] = at[axis] * -1 + (shape[axis] - 1);
  Index position = flatten(at, shape);
  nest.store(nest.elementOf(op.getInput(), position),
             allocate(op, rowMajor(op)).buffer, position);
  append(nest);
}

void Lowering::lower(fused::ColumnSumsOp op) {
  ArrayRef<int64_t> shape = nn::shapeOf(op.getInput());
  NestBuilder nest(table, Nest::Kind::Assign, op.getLoc(),
                   nn::countOf(op.getInput()));
  Coordinates at = coordinatesIn(nest.parallel, shape, op.getOrder());
  nest.sumColumns(nest.elementOf(op.getInput(), flatten(at, shape)),
                  allocate(op, rowMajor(op)).buffer, nn::shapeOf(op)[1],
                  op.getChunk());
  append(nest);
}

Buffer *Lowering::startTable(Value result) {
  if (Buffer *sum = claimSum(result))
    return sum;
  Buffer *zeros = allocate(result, rowMajor(result)).buffer;
  clear(zeros, result.getLoc());
  return zeros;
}

void Lowering::lower(fused::ScatterRowsOp op) {
  Buffer *sums = startTable(op);
  for (auto [rows, indices] : llvm::zip(op.getRows(), op.getIndices())) {
    ArrayRef<int64_t> shape = nn::shapeOf(rows);
    NestBuilder nest(table, Nest::Kind::Scatter, op.getLoc(),
                     shape[0] * shape[2], shape[1]);
    Coordinates at = domainOf(nest, shape, 1);
    Value index = nest.elementOf(indices, at[0] * shape[1] + at[1]);
    Value isKept = nest.b.create<arith::CmpIOp>(
        arith::CmpIPredicate::sge, index,
        nest.b.create<arith::ConstantOp>(nest.b.getZeroAttr(index.getType())));
    Index row = nest.bounded(index, nn::shapeOf(op)[0]);
    nest.store(nest.elementOf(rows, flatten(at, shape)), sums,
               row * shape[2] + at[2], Combiner::Sum, isKept);
    append(nest);
  }
}

// One task adds all the entries of its columns, in order, so that repeated
// indices need no atomics and give the same sum in every run.
void Lowering::lower(nn::ScatterAddOp op) {
  int64_t axis = op.getAxis(), batch = op.getBatch();
  checkIndices(op, op.getIndices(), nn::shapeOf(op)[axis]);
  Buffer *sums = startTable(op);
  ArrayRef<int64_t> shape = nn::shapeOf(op.getInput());
  ArrayRef<int64_t> picked = nn::shapeOf(op.getIndices()).drop_front(batch);
  int64_t entries = ShapedType::getNumElements(picked);
  NestBuilder nest(table, Nest::Kind::Scatter, op.getLoc(),
                   nn::countOf(op.getInput()) / entries, entries);
  Coordinates at = domainOf(
      nest, shape,
      llvm::to_vector(llvm::seq<int64_t>(axis, axis + std::ssize(picked))));
  Index address = nest.tablePosition(op, op.getIndices(), axis, batch, at);
  nest.store(nest.elementOf(op.getInput(), flatten(at, shape)), sums, address);
  append(nest);
}

/// Each micro-batch fills in its own rows.
void Lowering::collect(AllGatherOp op) {
  Value part = op.getInput();
  NestBuilder nest(table, Nest::Kind::Assign, op.getLoc(), nn::countOf(part));
  Index address = nest.positionInWhole(part, op, op.getAxisAttr(), op.getDim(),
                                       op.getGroups(), nest.parallel);
  nest.store(nest.elementOf(part, nest.parallel),
             allocate(op, rowMajor(op)).buffer, address);
  append(nest);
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

View Lowering::windowOf(nn::ConcatOp op, unsigned input) {
  auto known = table.stored.find(op);
  View window =
      known == table.stored.end() ? allocate(op, orderOf(op)) : known->second;
  int64_t axis = op.getAxis();
  for (Value earlier : op.getInputs().take_front(input))
    window.offset += nn::shapeOf(earlier)[axis] * window.strides[axis];
  window.shape = nn::Shape(nn::shapeOf(op.getInputs()[input]));
  return window;
}

// The concatenation must be the only reader, since what follows it may
// overwrite its buffer.
std::optional<View> Lowering::findPlaceInConcat(Value value) {
  if (!value.hasOneUse())
    return std::nullopt;
  Operation *user = *value.user_begin();
  if (auto concat = dyn_cast<nn::ConcatOp>(user))
    return windowOf(concat, value.use_begin()->getOperandNumber());
  if (!isa<nn::ReshapeOp, nn::TransposeOp>(user))
    return std::nullopt;
  std::optional<View> later = findPlaceInConcat(user->getResult(0));
  if (!later)
    return std::nullopt;
  auto transpose = dyn_cast<nn::TransposeOp>(user);
  if (!transpose)
    return findView(value, ungrouped(value), &*later);
  View view = *later;
  for (auto [dim, source] : llvm::enumerate(transpose.getPermutation())) {
    view.shape[source] = later->shape[dim];
    view.strides[source] = later->strides[dim];
  }
  return view;
}

void Lowering::lower(nn::ConcatOp op) {
  for (auto [number, input] : llvm::enumerate(op.getInputs())) {
    View window = windowOf(op, number);
    std::optional<View> found = findView(input, ungrouped(input));
    if (!found || found->buffer != window.buffer)
      place(input, window, op.getLoc());
  }
}

} // namespace epl::codegen
