// The steps that the runtime carries out: ports, run-time values and checks.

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

/// The place along the axis in time is stored for each micro-batch.
void Lowering::storeRanks(FunctionOp function, bool inTime) {
  llvm::SetVector<std::pair<StringAttr, int>> axes;
  for (Operation &op : function.getOps())
    if (auto axis = op.getAttrOfType<StringAttr>("axis");
        axis && (isa<ShardOp>(op) || isTotal(&op)) && isInTime(axis) == inTime)
      axes.insert({axis, formulas.onHost.contains(op.getResult(0))});
  for (auto [axis, onHost] : axes) {
    Buffer *&rank = ranks[{axis, onHost}];
    if (!rank)
      rank = schedule.newBuffer(IntegerType::get(function.getContext(), 64), 1);
    rank->isOnHost = onHost != 0;
    formulas.setRank(axis, rank);
    storeRunValue(wholeOf(rank), RunValue::Rank, axisNumber(axis),
                  function.getLoc());
  }
}

void Lowering::lower(SectionOp op) {
  // The function has begun with the prologue's mark.
  if (op.getPhase() == Phase::Prologue)
    return;
  schedule.beginSection(
      Action{op.getLoc(),
             {},
             {},
             [](OpBuilder &b, Location loc, ValueRange, ValueRange) {
               b.create<exec::SectionOp>(loc);
             }});
  if (op.getPhase() == Phase::Forward)
    storeRanks(op.getParentOp(), /*inTime=*/true);
}

// Kernels clamp their indices, so they are safe even if they run before this.
void Lowering::checkIndices(Operation *op, Value indices, int64_t limit,
                            StringRef what) {
  if (!checkedIndices.insert({indices, limit}).second)
    return;
  if (isa<nn::InRangeOp>(op))
    checkedIndices.insert({op->getResult(0), limit});
  schedule.append(
      Action{op->getLoc(),
             {denseView(indices, rowMajor(indices))},
             {},
             [=](OpBuilder &b, Location loc, ValueRange reads, ValueRange) {
               b.create<exec::CheckIndicesOp>(loc, what, reads[0], limit);
             }});
}

} // namespace epl::codegen
