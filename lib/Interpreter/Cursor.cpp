// Steps through a function's sections, and checks what passes between them.

#include "Cursor.h"

#include "epl/Dialect/EPL/Time.h"

using namespace mlir;

namespace epl::interpreter {
namespace {

/// The mesh axis that an operation names, if any.
StringRef axisOf(Operation *op) {
  auto value = dyn_cast<RunValueOp>(op);
  if (value && value.getKind() == RunValue::Rank)
    return op->getParentOfType<ModelOp>()
        .getMeshAttr()
        .getAxes()[value.getIndex()];
  auto axis = op->getAttrOfType<StringAttr>("axis");
  return axis ? axis.getValue() : StringRef();
}

} // namespace

Cursor::Cursor(FunctionOp function, int64_t microBatchCount)
    : microBatchCount(microBatchCount) {
  bool isRepeated = false;
  function.getRegion().walk([&](Operation *op) {
    if (auto section = dyn_cast<SectionOp>(op))
      isRepeated = isPerMicroBatch(section.getPhase());
    size_t index = ops.size();
    if (isRepeated) {
      if (loopEnd == 0)
        loopBegin = index;
      loopEnd = index + 1;
    }
    for (Value operand : op->getOperands())
      lastUses[operand] = index;
    indices[op] = index;
    ops.push_back(op);
  });
}

LogicalResult Cursor::verify() const {
  return success(
      llvm::all_of(ops, [&](Operation *op) { return succeeded(verify(op)); }));
}

LogicalResult Cursor::verify(Operation *op) const {
  if (microBatchCount == 1)
    return success();
  auto error = [&] {
    return emitError(op->getLoc()) << "'" << op->getName() << "' ";
  };
  bool isAlongMicro = isInTime(axisOf(op));
  if (isAlongMicro && !isa<ShardOp, RunValueOp>(op) && !isTotal(op))
    return error() << "cannot join micro-batches, which run at different times";
  if (!repeats(op) && (isAlongMicro || isa<AccumulateOp>(op)))
    return error() << "needs a micro-batch, but runs once in a step";
  if (repeats(op) && isa<OutputOp, WriteOp, GradientOp>(op))
    return error() << "must run once in a step, not for each micro-batch";
  for (Value operand : op->getOperands()) {
    Operation *source = operand.getDefiningOp();
    if (isTotal(source) && repeats(op))
      return error() << "reads an accumulated value before the update";
    if (!isTotal(source) && repeats(source) && !repeats(op))
      return error() << "reads a value of one micro-batch in the update";
  }
  return success();
}

bool Cursor::isLastUse(Value operand) const {
  bool isReadAgain = repeats(position) && !repeats(operand.getDefiningOp()) &&
                     micro + 1 < microBatchCount;
  return lastUses.at(operand) == position && !isReadAgain;
}

void Cursor::advance() {
  if (++position == loopEnd && micro + 1 < microBatchCount) {
    ++micro;
    position = loopBegin;
  }
}

} // namespace epl::interpreter
