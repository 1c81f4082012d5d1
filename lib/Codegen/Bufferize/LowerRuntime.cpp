// The steps that the runtime carries out: ports, run-time values and checks.

#include "Lowering.h"
#include "epl/Dialect/Exec/Ops.h"

using namespace mlir;

namespace epl::codegen {

void Lowering::lower(InputOp op) {
  View view = allocate(op, rowMajor(op));
  view.buffer->isInput = true;
  builder.create<exec::InputOp>(op.getLoc(), op.getNameAttr(),
                                use(view, op.getLoc()));
}

void Lowering::lower(OutputOp op) {
  Value value = op.getValue();
  View view = denseView(value, rowMajor(value));
  // State may change before the runtime looks.
  if (view.buffer->isGlobal())
    view = compute(value, rowMajor(value));
  builder.create<exec::OutputOp>(op.getLoc(), op.getNameAttr(),
                                 use(view, op.getLoc()));
}

void Lowering::lower(nn::KeyOp op) {
  builder.create<exec::KeyOp>(op.getLoc(), op.getStream(),
                              use(allocate(op, {}), op.getLoc()));
}

void Lowering::storeRunValue(const View &view, RunValue kind, int64_t index,
                             Location loc) {
  builder.create<exec::RunValueOp>(loc, kind, index, use(view, loc));
}

/// The place along the axis in time is stored for each micro-batch.
void Lowering::storeRanks(FunctionOp function, bool inTime) {
  llvm::SetVector<std::pair<StringAttr, int>> axes;
  for (Operation &op : function.getOps())
    if (auto axis = op.getAttrOfType<StringAttr>("axis");
        axis && (isa<ShardOp>(op) || isTotal(&op)) && isInTime(axis) == inTime)
      axes.insert({axis, table.onHost.contains(op.getResult(0))});
  for (auto [axis, onHost] : axes) {
    Buffer *&rank = table.ranks[{axis, onHost}];
    if (!rank)
      rank = table.newBuffer(IntegerType::get(function.getContext(), 64), 1);
    rank->isOnHost = onHost != 0;
    storeRunValue(wholeOf(rank), RunValue::Rank, axisNumber(axis),
                  function.getLoc());
  }
}

void Lowering::lower(SectionOp op) {
  // The function has begun with the prologue's mark.
  if (op.getPhase() == Phase::Prologue)
    return;
  awaitAll();
  builder.create<exec::SectionOp>(op.getLoc());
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
  Value memory = use(denseView(indices, rowMajor(indices)), op->getLoc());
  builder.create<exec::CheckIndicesOp>(op->getLoc(), what, memory, limit);
}

} // namespace epl::codegen
