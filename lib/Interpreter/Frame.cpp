// Runs one operation of the nn dialect on one device, after checking its
// indices.

#include "Frame.h"

using namespace mlir;

namespace epl::interpreter {
namespace {

LogicalResult checkRange(Operation *op, const Tensor &indices, int64_t limit,
                         StringRef what) {
  for (int64_t index : indices.integers) {
    if (index >= 0 && index < limit)
      continue;
    // An assertion's `what` is its whole message.
    if (what.consume_front("assert: "))
      return emitError(op->getLoc(), what);
    return emitError(op->getLoc())
           << what << " " << index << " is outside [0, " << limit << ")";
  }
  return success();
}

LogicalResult checkIndices(Operation *op, const Frame &frame) {
  if (auto gather = dyn_cast<nn::GatherOp>(op))
    return checkRange(op, frame[gather.getIndices()],
                      gather.getInput().getType().getShape()[gather.getAxis()],
                      "index");
  if (auto scatter = dyn_cast<nn::ScatterAddOp>(op))
    return checkRange(op, frame[scatter.getIndices()],
                      scatter.getType().getShape()[scatter.getAxis()], "index");
  if (auto loss = dyn_cast<nn::CrossEntropyOp>(op))
    return checkRange(op, frame[loss.getLabels()],
                      loss.getInput().getType().getShape().back(), "label");
  if (auto matmul = dyn_cast<nn::GroupedMatmulOp>(op);
      matmul && !matmul.getSorted())
    return checkRange(op, frame[matmul.getGroups()],
                      nn::shapeOf(matmul.getRhs())[0], "expert");
  if (auto outer = dyn_cast<nn::GroupedOuterOp>(op);
      outer && !outer.getSorted())
    return checkRange(op, frame[outer.getGroups()], nn::shapeOf(outer)[0],
                      "expert");
  if (auto range = dyn_cast<nn::InRangeOp>(op))
    return checkRange(op, frame[range.getInput()],
                      static_cast<int64_t>(range.getLimit()), range.getWhat());
  return success();
}

} // namespace

LogicalResult runMath(Operation *op, Frame &frame) {
  if (failed(checkIndices(op, frame)))
    return failure();
  for (auto *runFamily :
       {runElementwise, runSource, runMovement, runReduction, runContraction,
        runWindow, runComposite, runAttention})
    if (runFamily(op, frame)) {
      for (Value result : op->getResults())
        frame.fitToType(result);
      return success();
    }
  return emitError(op->getLoc())
         << "the interpreter cannot run '" << op->getName() << "'";
}

} // namespace epl::interpreter
