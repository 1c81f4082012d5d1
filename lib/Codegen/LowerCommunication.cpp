// Collectives, messages between stages, and copies to and from the host.

#include "Lowering.h"
#include "epl/Dialect/Exec/Ops.h"

using namespace mlir;

namespace epl::codegen {

void Lowering::startCollective(
    Action transfer,
    std::function<Value(OpBuilder &, Location, ValueRange, ValueRange)> start) {
  auto event = std::make_shared<Value>();
  transfer.build = [event, start = std::move(start)](OpBuilder &b, Location loc,
                                                     ValueRange reads,
                                                     ValueRange writes) {
    *event = start(b, loc, reads, writes);
  };
  schedule.append(transfer);
  transfer.build = [event](OpBuilder &b, Location loc, ValueRange, ValueRange) {
    b.create<exec::WaitOp>(loc, *event);
  };
  schedule.defer(std::move(transfer));
}

// Waiting for the oldest frees the memory that it was sent from.
void Lowering::queueBucket(Buffer *target) {
  if (buckets.size() == maxBuckets) {
    schedule.awaitBuffer(buckets.front());
    buckets.pop_front();
  }
  buckets.push_back(target);
}

// The operands are computed straight into the bucket, and reduced in place.
void Lowering::lower(AllReduceOp op) {
  constexpr int64_t alignment = 16; // Elements: at least a cache line.
  Buffer *bucket = schedule.newBuffer(nn::elementTypeOf(op.getOperand(0)), 0);
  Action transfer{op.getLoc()};
  for (auto [input, result] : llvm::zip(op.getInputs(), op.getResults())) {
    Buffer *member = ownBuffer(input, /*overwrites=*/true);
    member->host = bucket;
    member->start =
        static_cast<int64_t>(llvm::alignTo(bucket->count, alignment));
    bucket->count = member->start + member->count;
    formulas.setStored(result, wholeOf(member));
    transfer.writes.push_back(wholeOf(member));
  }
  transfer.writes.push_back(wholeOf(bucket));
  if (op.getAxis() == dataAxis && nn::rankOf(op.getOperand(0)) > 0)
    queueBucket(bucket);
  startCollective(
      std::move(transfer),
      [op](OpBuilder &b, Location loc, ValueRange, ValueRange writes) mutable {
        return b.create<exec::AllReduceOp>(loc, b.getType<exec::EventType>(),
                                           op.getCombiner(), op.getAxisAttr(),
                                           writes.back());
      });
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
  startCollective(
      {op->getLoc(), {source}, {wholeOf(target)}},
      [axis = op->getAttrOfType<StringAttr>("axis")](
          OpBuilder &b, Location loc, ValueRange reads, ValueRange writes) {
        return b.create<ExecOp>(loc, b.getType<exec::EventType>(), axis,
                                reads[0], writes[0]);
      });
}

// The parts stay as they arrive; readers find each element where it lies.
void Lowering::lower(AllGatherOp op) {
  if (isTotal(op))
    return collect(op);
  Buffer *parts = newView(op, rowMajor(op)).buffer;
  formulas.setStored(op, partsOf(op, op, parts, op.getDim(), op.getGroups()));
  exchange<exec::AllGatherOp>(
      op, denseView(op.getInput(), rowMajor(op.getInput())), parts);
}

void Lowering::lower(ReduceScatterOp op) {
  View source = inRankOrder(op, op.getDim(), op.getGroups());
  Buffer *target = allocate(op, rowMajor(op)).buffer;
  if (op.getAxis() == dataAxis)
    queueBucket(target);
  exchange<exec::ReduceScatterOp>(op, source, target);
}

void Lowering::lowerCopy(Operation *op) {
  Value input = op->getOperand(0);
  View source = denseView(input, rowMajor(input));
  View target = allocate(op->getResult(0), rowMajor(input));
  if (isa<ToHostOp>(op) && nn::rankOf(input) > 0)
    queueBucket(target.buffer);
  startCollective(
      {op->getLoc(), {source}, {target}},
      [](OpBuilder &b, Location loc, ValueRange reads, ValueRange writes) {
        return b.create<exec::CopyOp>(loc, b.getType<exec::EventType>(),
                                      reads[0], writes[0]);
      });
}

void Lowering::lower(AllToAllOp op) {
  Buffer *parts = newView(op, rowMajor(op)).buffer;
  formulas.setStored(op, partsOf(op, op, parts, op.getDim(), op.getGroups()));
  exchange<exec::AllToAllOp>(
      op, inRankOrder(op, op.getToDim(), op.getToGroups()), parts);
}

void Lowering::lower(SendOp op) {
  View view = denseView(op.getValue(), rowMajor(op.getValue()));
  // The update would overwrite state that is still on its way.
  if (view.buffer->isGlobal())
    view = compute(op.getValue(), rowMajor(op.getValue()));
  view.buffer->isSent = true;
  schedule.append(Action{
      op.getLoc(),
      {view},
      {},
      [op](OpBuilder &b, Location loc, ValueRange reads, ValueRange) mutable {
        b.create<exec::SendOp>(loc, reads[0], op.getPeer(), op.getTag());
      }});
}

void Lowering::lower(ReceiveOp op) {
  schedule.append(Action{
      op.getLoc(),
      {},
      {allocate(op, rowMajor(op))},
      [op](OpBuilder &b, Location loc, ValueRange, ValueRange writes) mutable {
        b.create<exec::ReceiveOp>(loc, writes[0], op.getPeer(), op.getTag());
      }});
}

} // namespace epl::codegen
