// Lets a replica run micro-batches of another's rows, so that a fast one can
// take more. No shape changes, and the sum over all replicas stays the same.

#include "AxisPlan.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_SHAREMICROBATCHES
#include "epl/Transforms/Passes.h.inc"

static bool isOverData(Operation *op) {
  auto axis = op->getAttrOfType<StringAttr>("axis");
  return axis && axis == dataAxis;
}

/// Every replica's `value`, one after another.
static Value gatherAll(Value value, int64_t replicas) {
  nn::BuilderAfter b(value);
  return b.create<AllGatherOp>(
      nn::typeOf(value).clone({replicas, nn::countOf(value)}), dataAxis,
      b.reshape(value, {1, nn::countOf(value)}), 0, 1);
}

static LogicalResult shareMicroBatches(ModelOp model, const Config &config) {
  if (sharesOf(config).empty() || model.getAxisSize(microAxis) == 1 ||
      llvm::is_contained(model.getMeshAttr().getAxes(), ownerAxis))
    return success();
  FunctionOp train = model.getFunction(Purpose::Train);
  OpSet repeating = repeatingOps(train), varying = findVarying(train);
  int64_t replicas = model.getAxisSize(dataAxis);
  auto axes = llvm::to_vector(model.getMeshAttr().getAxes());
  auto sizes = llvm::to_vector(model.getMeshAttr().getSizes());
  axes.push_back(StringAttr::get(model.getContext(), ownerAxis));
  sizes.push_back(replicas);
  model.setMeshAttr(MeshAttr::get(model.getContext(), axes, sizes));

  DenseMap<Value, Value> gathered;
  for (Operation *op : opsOf(train)) {
    if (!repeating.contains(op))
      continue;
    if (isOverData(op) && !isa<ShardOp>(op))
      return emitError(
          op->getLoc(),
          "this makes the replicas meet in each micro-batch, so they cannot "
          "take unequal numbers of them; leave out pipeline.replica_shares");
    if (isOverData(op))
      cast<ShardOp>(op).setAxis(ownerAxis);
    // What the prologue has made of a replica's rows comes from their owner.
    for (OpOperand &operand : op->getOpOperands()) {
      Value value = operand.get();
      Operation *source = value.getDefiningOp();
      if (repeating.contains(source) || !varying.contains(source) ||
          isSameInAllReplicas(source))
        continue;
      Value &all = gathered[value];
      if (!all)
        all = gatherAll(value, replicas);
      nn::MathBuilder b(op);
      Value own =
          b.create<ShardOp>(nn::typeOf(value).clone({1, nn::countOf(value)}),
                            ownerAxis, all, 0, 1);
      operand.set(b.reshape(own, nn::shapeOf(value)));
    }
  }
  return success();
}

namespace {
struct ShareMicroBatches : impl::ShareMicroBatchesBase<ShareMicroBatches> {
  void runOnOperation() override {
    if (failed(transformLocalModel(getOperation(), getArgument(),
                                   shareMicroBatches)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
