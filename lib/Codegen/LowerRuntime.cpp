// The steps that the runtime carries out: ports, run-time values, checks and
// collectives.

#include "Lowering.h"
#include "epl/Dialect/Exec/Ops.h"

using namespace mlir;

namespace epl::codegen {

void Lowering::lower(InputOp op) {
  View view = allocate(op, rowMajor(op));
  view.buffer->isInput = true;
  schedule.append(
      Action{op.getLoc(),
             {},
             {view},
             [name = op.getNameAttr()](OpBuilder &b, Location loc, ValueRange,
                                       ValueRange writes) {
               b.create<exec::InputOp>(loc, name, writes[0]);
             }});
}

void Lowering::lower(OutputOp op) {
  Value value = op.getValue();
  View view = denseView(value, rowMajor(value));
  // State may change before the runtime looks.
  if (view.buffer->isGlobal())
    view = compute(value, rowMajor(value));
  schedule.append(
      Action{op.getLoc(),
             {view},
             {},
             [name = op.getNameAttr()](OpBuilder &b, Location loc,
                                       ValueRange reads, ValueRange) {
               b.create<exec::OutputOp>(loc, name, reads[0]);
             }});
}

void Lowering::lower(nn::KeyOp op) {
  schedule.append(
      Action{op.getLoc(),
             {},
             {allocate(op, {})},
             [stream = op.getStream()](OpBuilder &b, Location loc, ValueRange,
                                       ValueRange writes) {
               b.create<exec::KeyOp>(loc, stream, writes[0]);
             }});
}

void Lowering::storeRunValue(const View &view, RunValue kind, int64_t index,
                             Location loc) {
  schedule.append(
      Action{loc,
             {},
             {view},
             [=](OpBuilder &b, Location loc, ValueRange, ValueRange writes) {
               b.create<exec::RunValueOp>(loc, kind, index, writes[0]);
             }});
}

// Kernels clamp their indices, so they are safe even if they run before this.
void Lowering::checkIndices(Operation *op, Value indices, int64_t limit) {
  if (!checkedIndices.insert({indices, limit}).second)
    return;
  auto name = op->getAttrOfType<StringAttr>(nn::indexNameAttrName);
  schedule.append(
      Action{op->getLoc(),
             {denseView(indices, rowMajor(indices))},
             {},
             [=](OpBuilder &b, Location loc, ValueRange reads, ValueRange) {
               b.create<exec::CheckIndicesOp>(
                   loc, name ? name.getValue() : "index", reads[0], limit);
             }});
}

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
  startCollective(
      std::move(transfer),
      [op](OpBuilder &b, Location loc, ValueRange, ValueRange writes) mutable {
        return b.create<exec::AllReduceOp>(loc, b.getType<exec::EventType>(),
                                           op.getCombiner(), op.getAxisAttr(),
                                           writes.back());
      });
}

// The parts arrive one after another; readers find each element where it lies.
void Lowering::lower(AllGatherOp op) {
  Value part = op.getInput();
  int64_t count = nn::countOf(part);
  int64_t run =
      ShapedType::getNumElements(nn::shapeOf(part).drop_front(op.getDim())) /
      static_cast<int64_t>(op.getGroups());
  Buffer *parts = newView(op, rowMajor(op)).buffer;
  Action transfer{
      op.getLoc(), {denseView(part, rowMajor(part))}, {wholeOf(parts)}};
  formulas.setStored(
      op,
      {parts, 0, {count / run, parts->count / count, run}, {run, count, 1}});
  startCollective(std::move(transfer), [op](OpBuilder &b, Location loc,
                                            ValueRange reads,
                                            ValueRange writes) mutable {
    return b.create<exec::AllGatherOp>(loc, b.getType<exec::EventType>(),
                                       op.getAxisAttr(), reads[0], writes[0]);
  });
}

} // namespace epl::codegen
