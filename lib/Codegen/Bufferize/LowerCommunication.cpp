// Collectives, messages between stages, and copies to and from the host.

#include "Lowering.h"
#include "epl/Dialect/Exec/Ops.h"

using namespace mlir;

namespace epl::codegen {

void Lowering::awaitLater(Value event, ArrayRef<Buffer *> targets) {
  unawaited.push_back({event, SmallVector<Buffer *>(targets)});
}

void Lowering::awaitBuffer(const Buffer *buffer) {
  auto found = llvm::find_if(unawaited, [&](const Transfer &transfer) {
    return llvm::is_contained(transfer.targets, buffer);
  });
  if (found == unawaited.end())
    return;
  builder.create<exec::WaitOp>(found->event.getLoc(), found->event);
  unawaited.erase(found);
}

void Lowering::awaitAll() {
  while (!unawaited.empty())
    awaitBuffer(unawaited.front().targets.front());
}

// Waiting for the oldest frees the memory that it was sent from.
void Lowering::queueBucket(Buffer *target) {
  if (buckets.size() == maxBuckets) {
    awaitBuffer(buckets.front());
    buckets.pop_front();
  }
  buckets.push_back(target);
}

// The operands are computed straight into the bucket, and reduced in place.
void Lowering::lower(AllReduceOp op) {
  constexpr int64_t alignment = 16; // Elements: at least a cache line.
  Buffer *bucket = table.newBuffer(nn::elementTypeOf(op.getOperand(0)), 0);
  SmallVector<Buffer *> targets{bucket};
  for (auto [input, result] : llvm::zip(op.getInputs(), op.getResults())) {
    Buffer *member = ownBuffer(input, /*overwrites=*/true);
    member->parent = bucket;
    member->start =
        static_cast<int64_t>(llvm::alignTo(bucket->count, alignment));
    bucket->count = member->start + member->count;
    setStored(result, wholeOf(member));
    targets.push_back(member);
  }
  if (isReplicaAxis(op.getAxis()) && nn::rankOf(op.getOperand(0)) > 0)
    queueBucket(bucket);
  for (Buffer *each : targets)
    awaitBuffer(each);
  awaitLater(builder.create<exec::AllReduceOp>(
                 op.getLoc(), builder.getType<exec::EventType>(),
                 op.getCombiner(), op.getAxisAttr(),
                 use(wholeOf(bucket), op.getLoc())),
             targets);
}

/// A tensor whose parts along `dim` lie one after another, in rank order.
static View partsOf(Operation *op, Value whole, Buffer *buffer, int64_t dim,
                    int64_t groups) {
  int64_t ranks = axisSizeAt(op, op->getAttrOfType<StringAttr>("axis"));
  int64_t part = buffer->count / ranks;
  int64_t run = ShapedType::getNumElements(nn::shapeOf(whole).drop_front(dim)) /
                groups / ranks;
  return {buffer, 0, {part / run, ranks, run}, {run, part, 1}};
}

View Lowering::inRankOrder(Operation *op, int64_t dim, int64_t groups) {
  Value input = op->getOperand(0);
  Buffer *buffer = newView(input, rowMajor(input)).buffer;
  View parts = partsOf(op, input, buffer, dim, groups);
  if (parts.isRowMajor())
    return viewOf(input, {rowMajor(input)}, rowMajor(input),
                  std::mem_fn(&View::isRowMajor));
  place(input, parts, op->getLoc());
  return wholeOf(buffer);
}

template <typename ExecOp>
void Lowering::exchange(Operation *op, const View &source, Buffer *target) {
  Location loc = op->getLoc();
  Value from = use(source, loc), to = use(wholeOf(target), loc);
  awaitLater(builder.create<ExecOp>(loc, builder.getType<exec::EventType>(),
                                    op->getAttrOfType<StringAttr>("axis"), from,
                                    to),
             target);
}

// The parts stay as they arrive; readers find each element where it lies.
void Lowering::lower(AllGatherOp op) {
  if (isTotal(op))
    return collect(op);
  Buffer *parts = newView(op, rowMajor(op)).buffer;
  setStored(op, partsOf(op, op, parts, op.getDim(), op.getGroups()));
  exchange<exec::AllGatherOp>(
      op, denseView(op.getInput(), rowMajor(op.getInput())), parts);
}

void Lowering::lower(ReduceScatterOp op) {
  View source = inRankOrder(op, op.getDim(), op.getGroups());
  Buffer *target = allocate(op, rowMajor(op)).buffer;
  if (isReplicaAxis(op.getAxis()))
    queueBucket(target);
  exchange<exec::ReduceScatterOp>(op, source, target);
}

void Lowering::lowerCopy(Operation *op) {
  Value input = op->getOperand(0);
  View source = denseView(input, rowMajor(input));
  View target = allocate(op->getResult(0), rowMajor(input));
  if (isa<ToHostOp>(op) && nn::rankOf(input) > 0)
    queueBucket(target.buffer);
  Location loc = op->getLoc();
  Value from = use(source, loc), to = use(target, loc);
  awaitLater(builder.create<exec::CopyOp>(
                 loc, builder.getType<exec::EventType>(), from, to),
             target.buffer);
}

void Lowering::lower(AllToAllOp op) {
  Buffer *parts = newView(op, rowMajor(op)).buffer;
  setStored(op, partsOf(op, op, parts, op.getDim(), op.getGroups()));
  exchange<exec::AllToAllOp>(
      op, inRankOrder(op, op.getToDim(), op.getToGroups()), parts);
}

void Lowering::lower(SendOp op) {
  View view = denseView(op.getValue(), rowMajor(op.getValue()));
  // The update would overwrite state that is still on its way.
  if (view.buffer->isGlobal())
    view = compute(op.getValue(), rowMajor(op.getValue()));
  builder.create<exec::SendOp>(op.getLoc(), use(view, op.getLoc()),
                               op.getPeer(), op.getTag(), op.getSharded());
}

void Lowering::lower(ReceiveOp op) {
  builder.create<exec::ReceiveOp>(op.getLoc(),
                                  use(allocate(op, rowMajor(op)), op.getLoc()),
                                  op.getPeer(), op.getTag(), op.getSharded());
}

} // namespace epl::codegen
