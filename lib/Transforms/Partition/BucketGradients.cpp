// Merges the gradients' all-reduces into a few buckets.

#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_BUCKETGRADIENTS
#include "epl/Transforms/Passes.h.inc"

/// Merges all-reduces where the last of them stands.
static void merge(ArrayRef<AllReduceOp> bucket) {
  SmallVector<Value> inputs;
  SmallVector<LayoutAttr> layouts;
  for (AllReduceOp member : bucket) {
    inputs.push_back(member.getOperand(0));
    layouts.push_back(layoutOf(member.getResult(0)));
  }
  AllReduceOp last = bucket.back();
  auto merged = nn::MathBuilder(last).create<AllReduceOp>(
      TypeRange(ValueRange(inputs)), last.getCombiner(), last.getAxisAttr(),
      inputs);
  setLayouts(merged, layoutsAttrName, layouts);
  for (auto [member, result] : llvm::zip(bucket, merged.getResults())) {
    // The sum over replicas follows that over a stage's devices.
    for (Operation *user : member->getUsers())
      if (user->isBeforeInBlock(merged))
        user->moveBefore(last);
    member->getResult(0).replaceAllUsesWith(result);
    member->erase();
  }
}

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
    merge(left.take_front(count));
    left = left.drop_front(count);
    bytesLeft -= bytes;
  }
}

static LogicalResult bucketGradients(ModelOp model) {
  Config config;
  if (failed(readConfig(model, config)))
    return failure();
  for (int64_t stage = 0; stage < model.getStageCount(); ++stage)
    for (StringRef axis : {splitAxis, dataAxis})
      bucketStage(model.getFunction(Purpose::Train), stage, axis,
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
