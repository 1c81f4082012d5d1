// The layouts leave a value whole between stages of different widths. This pass
// finds the gathers before such a transfer and the shards after it, and sends
// each element straight from its holder to its taker.

#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

#include <numeric>

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_SHARDTRANSFERS
#include "epl/Transforms/Passes.h.inc"

/// The split that a gather ends or a shard begins within a stage, if it is one.
template <typename Op>
static Placement splitAt(Operation *op) {
  auto reshard = dyn_cast<Op>(op);
  return reshard && reshard.getAxis() == splitAxis
             ? Placement::split(reshard.getDim(), reshard.getGroups())
             : Placement();
}

static Placement splitThatUsersTake(TransferOp transfer) {
  auto splits = llvm::map_to_vector(transfer->getUsers(), splitAt<ShardOp>);
  return !splits.empty() && llvm::all_equal(splits) ? splits[0] : Placement();
}

static RankedTensorType shardTypeOf(Value whole, Placement split,
                                    int64_t devices) {
  nn::Shape shape(nn::shapeOf(whole));
  shape[split.dim] /= devices;
  return nn::typeOf(whole).clone(shape);
}

/// What each of the senders holds of the value.
static Value sendersShardOf(Value whole, Placement split, int64_t devices) {
  Operation *source = whole.getDefiningOp();
  if (devices == 1)
    return whole;
  if (splitAt<AllGatherOp>(source) == split)
    return source->getOperand(0);
  nn::BuilderAfter b(whole);
  Type type = shardTypeOf(whole, split, devices);
  auto sum = dyn_cast<AllReduceOp>(source);
  if (sum && sum.getAxis() == splitAxis && sum.getCombiner() == Combiner::Sum &&
      sum->hasOneUse() && sum.getNumOperands() == 1)
    return b.create<ReduceScatterOp>(type, splitAxis, sum.getOperand(0),
                                     split.dim, split.groups);
  return b.create<ShardOp>(type, splitAxis, whole, split.dim, split.groups);
}

/// A shard as [what comes before its run, the run, what comes after it].
static nn::Shape aroundRun(ArrayRef<int64_t> shape, Placement split) {
  return {ShapedType::getNumElements(shape.take_front(split.dim)) *
              split.groups,
          shape[split.dim] / split.groups,
          ShapedType::getNumElements(shape.drop_front(split.dim + 1))};
}

static void shardTransfer(TransferOp transfer) {
  Value whole = transfer.getInput();
  int64_t senders = axisSizeAt(whole.getDefiningOp(), splitAxis);
  int64_t receivers = axisSizeAt(transfer, splitAxis);
  Placement taken = splitThatUsersTake(transfer);
  Placement split =
      taken.isSplit() ? taken : splitAt<AllGatherOp>(whole.getDefiningOp());
  if (senders == receivers || !split.isSplit() ||
      nn::shapeOf(whole)[split.dim] %
              (split.groups * std::lcm(senders, receivers)) !=
          0)
    return;

  // With the runs first, each piece of a message is contiguous at both ends.
  Value shard = sendersShardOf(whole, split, senders);
  nn::BuilderAfter sender(shard);
  nn::Shape from = aroundRun(nn::shapeOf(shard), split);
  Value sent = from[0] == 1
                   ? sender.reshape(shard, {from[1], 1, from[2]})
                   : sender.transpose(sender.reshape(shard, from), {1, 0, 2});

  nn::MathBuilder b(transfer);
  RankedTensorType type = shardTypeOf(whole, split, receivers);
  nn::Shape to = aroundRun(type.getShape(), split);
  Value received =
      b.create<TransferOp>(type.clone({to[1], to[0], to[2]}), sent);
  received = b.reshape(to[0] == 1 ? received : b.transpose(received, {1, 0, 2}),
                       type.getShape());
  if (taken.isSplit())
    for (Operation *user : transfer->getUsers())
      user->getResult(0).replaceAllUsesWith(received);
  else
    transfer.replaceAllUsesWith(
        receivers == 1
            ? received
            : b.create<AllGatherOp>(whole.getType(), splitAxis, received,
                                    split.dim, split.groups));
}

static LogicalResult shardTransfers(ModelOp model, const Config &) {
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    // A borrowed weight and its gradient travel in ZeRO's shards instead.
    OpSet fromData = downstreamOf(function, llvm::IsaPred<InputOp>);
    OpSet update = updateOps(function);
    ValueSet gradients = gradientValues(function);
    for (TransferOp transfer : llvm::to_vector(function.getOps<TransferOp>()))
      if (fromData.contains(transfer) && !update.contains(transfer) &&
          !gradients.contains(transfer) && !transfer.isSharded())
        shardTransfer(transfer);
    eraseUnused(function);
  }
  return success();
}

namespace {
struct ShardTransfers : impl::ShardTransfersBase<ShardTransfers> {
  void runOnOperation() override {
    if (failed(
            transformLocalModel(getOperation(), getArgument(), shardTransfers)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
