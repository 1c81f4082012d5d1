// Merges the gradients' all-reduces into a few buckets.

#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_BUCKETGRADIENTS
#include "epl/Transforms/Passes.h.inc"

static bool onlyFeedsUpdate(AllReduceOp op) {
  return llvm::all_of(op->getUsers(), [](Operation *user) {
    auto next = dyn_cast<AllReduceOp>(user);
    return next ? next.getNumOperands() == 1 && onlyFeedsUpdate(next)
                : isa<GradientOp>(user);
  });
}

static void bucketStage(FunctionOp train, int64_t stage, StringRef axis,
                        int64_t buckets) {
  auto gradients = train.getOps<GradientOp>();
  if (gradients.empty())
    return;

  // Only the update reads these, so each can wait for its bucket to fill.
  SmallVector<AllReduceOp> reductions;
  int64_t bytesLeft = 0;
  for (AllReduceOp op : train.getOps<AllReduceOp>()) {
    if (stageOf(op) == stage && op.getNumOperands() == 1 &&
        op.getCombiner() == Combiner::Sum && op.getAxis() == axis &&
        op->isBeforeInBlock(*gradients.begin()) && onlyFeedsUpdate(op)) {
      reductions.push_back(op);
      bytesLeft += nn::bytesOf(op.getOperand(0));
    }
  }

  ArrayRef<AllReduceOp> left = reductions;
  for (; !left.empty(); --buckets) {
    int64_t share = llvm::divideCeilSigned(bytesLeft, buckets), bytes = 0;
    size_t count = 0;
    // Stops nearest to the share, so that a large gradient holds back no
    // others.
    for (AllReduceOp next : left) {
      int64_t own = nn::bytesOf(next.getOperand(0));
      if (count > 0 && bytes + own / 2 > share)
        break;
      bytes += own;
      ++count;
    }
    mergeAllReduces(left.take_front(count));
    left = left.drop_front(count);
    bytesLeft -= bytes;
  }
}

/// Scalar maxima that no other collective waits for, such as those behind fp8's
/// scales, travel together.
static void bucketMaxima(FunctionOp function, StringRef axis) {
  OpSet repeating = repeatingOps(function);
  auto isMaximum = [&](Operation *op) {
    auto reduce = dyn_cast<AllReduceOp>(op);
    return reduce && reduce.getNumOperands() == 1 && reduce.getAxis() == axis &&
           reduce.getCombiner() == Combiner::Max &&
           nn::rankOf(reduce.getOperand(0)) == 0 &&
           nn::isFloat(reduce.getOperand(0)) && !repeating.contains(op);
  };
  OpSet awaited;
  std::map<std::tuple<unsigned, bool>, SmallVector<AllReduceOp>> buckets;
  for (Operation &op : llvm::reverse(*function.getBody())) {
    bool isAwaited = llvm::any_of(op.getUsers(), [&](Operation *user) {
      return awaited.contains(user) || isMaximum(user) || isHeavy(user) ||
             isa<TransferOp, GradientOp>(user);
    });
    if (isAwaited)
      awaited.insert(&op);
    else if (isMaximum(&op))
      buckets[{placeOf(&op).getChunk(), placeOf(&op).getBackward()}].push_back(
          cast<AllReduceOp>(op));
  }
  for (SmallVector<AllReduceOp> &bucket : llvm::make_second_range(buckets)) {
    std::ranges::reverse(bucket);
    if (bucket.size() > 1)
      mergeAllReduces(bucket);
  }
}

static LogicalResult bucketGradients(ModelOp model) {
  Config config;
  if (failed(readConfig(model, config)))
    return failure();
  for (FunctionOp function : model.getOps<FunctionOp>())
    for (int64_t stage = 0; stage < model.getStageCount(); ++stage)
      for (StringRef axis : {splitAxis, dataAxis, expertDataAxis})
        bucketStage(function, stage, axis,
                    config.getInteger("communication.max_splits"));
  for (FunctionOp function : model.getOps<FunctionOp>())
    for (StringRef axis : {splitAxis, dataAxis})
      bucketMaxima(function, axis);
  return success();
}

namespace {
struct BucketGradients : impl::BucketGradientsBase<BucketGradients> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(),
                              {Form::Global, Form::Local}, bucketGradients)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
