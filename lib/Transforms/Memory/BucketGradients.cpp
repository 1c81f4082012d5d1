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

static LogicalResult bucketGradients(ModelOp model) {
  Config config;
  if (failed(readConfig(model, config)))
    return failure();
  for (FunctionOp function : model.getOps<FunctionOp>())
    for (int64_t stage = 0; stage < model.getStageCount(); ++stage)
      for (StringRef axis : {splitAxis, dataAxis})
        bucketStage(function, stage, axis,
                    config.getInteger("communication.max_splits"));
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
