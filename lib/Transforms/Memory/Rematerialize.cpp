// Computes activations again in the backward pass, instead of keeping them.
// Only pure operations are copied, on the same random keys: a dropout has the
// same mask, and a buffer is written once.

#include "Activations.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_REMATERIALIZE
#include "epl/Transforms/Passes.h.inc"

namespace {

class Recomputer {
public:
  Recomputer(const Activations &activations, OpSet dropped)
      : activations(activations), dropped(std::move(dropped)) {}

  void rewrite(FunctionOp train) {
    bool hasStages = train.getParentOp().getStageCount() > 1;
    bool hasMicroBatches = train.getParentOp().getAxisSize(microAxis) > 1;
    OpSet repeating = repeatingOps(train);
    SmallVector<Operation *> users = opsOf(train);
    llvm::erase_if(users, [&](Operation *op) {
      return activations.isForward(op) || isa<TransferOp>(op) ||
             (hasMicroBatches && !repeating.contains(op));
    });
    if (hasStages)
      llvm::for_each(llvm::reverse(users), joinBackward);
    for (Operation *user : users)
      if (!hasStages || placeOf(user).getBackward())
        for (OpOperand &use : user->getOpOperands())
          if (isAffected(use.get()))
            use.set(rebuild(use.get(), user));
    eraseUnused(train);
  }

private:
  /// A reshard for the backward pass has the place of the value that it takes.
  static void joinBackward(Operation *op) {
    if (placeOf(op).getBackward() || op->use_empty() ||
        llvm::any_of(op->getUsers(), [](Operation *user) {
          return isa<TransferOp>(user) || !placeOf(user).getBackward();
        }))
      return;
    unsigned chunk = 0;
    for (Operation *user : op->getUsers())
      chunk = std::max(chunk, placeOf(user).getChunk());
    setPlace(op, chunk, /*backward=*/true, placeOf(op).getSplit());
  }

  bool isRebuilt(Operation *op) const {
    return dropped.contains(op) || (isView(op) && activations.canRecompute(op));
  }

  Operation *sourceOf(Value value) const {
    Operation *op = value.getDefiningOp();
    while (isView(op) && activations.canRecompute(op))
      op = op->getOperand(0).getDefiningOp();
    return op;
  }

  /// Whether the value is given up, or made from something that is. Reading
  /// such a one as it stands, a kernel might compute it from what was given up.
  bool isAffected(Value value) const {
    Operation *op = sourceOf(value);
    return dropped.contains(op) ||
           (activations.canRecompute(op) &&
            llvm::any_of(op->getOperands(), [&](Value operand) {
              return dropped.contains(sourceOf(operand));
            }));
  }

  /// Copies, before `user`, what `value` needs and no earlier user has made.
  Value rebuild(Value value, Operation *user) {
    IRMapping &made = madeByChunk[placeOf(user).getChunk()];
    nn::MathBuilder b(user);
    llvm::SetVector<Operation *> needed;
    auto need = [&](Value wanted) {
      if (made.contains(wanted) || !activations.isActivation(wanted))
        return;
      if (isRebuilt(wanted.getDefiningOp()))
        needed.insert(wanted.getDefiningOp());
      else
        made.map(wanted,
                 b.create<OptimizationBarrierOp>(wanted.getType(), wanted, 0));
    };
    need(value);
    // NOLINTNEXTLINE(modernize-loop-convert): the set grows on the way.
    for (size_t next = 0; next < needed.size(); ++next)
      llvm::for_each(needed[next]->getOperands(), need);
    SmallVector<Operation *> ops(needed.getArrayRef());
    llvm::sort(
        ops, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    for (Operation *op : ops)
      if (Operation *copy = b.clone(*op, made); isHeavy(copy))
        copy->setDiscardableAttr(recomputedAttrName, b.getUnitAttr());
    return made.lookup(value);
  }

  const Activations &activations;
  OpSet dropped;
  std::map<unsigned, IRMapping> madeByChunk;
};

} // namespace

/// About how many micro-batches a stage holds at once.
static int64_t estimateSlots(ModelOp model, const Config &config,
                             int64_t stage) {
  int64_t stages = model.getStageCount();
  int64_t microBatches = model.getAxisSize(microAxis);
  StringRef strategy = config.get("pipeline.strategy");
  if (stages > 1 && strategy == "PreferForward")
    return microBatches;
  return std::min(microBatches,
                  strategy == "PreferBackward" ? stages - stage : stages);
}

static int64_t countRecomputingStages(ModelOp model, const Config &config) {
  int64_t last = config.getInteger("gradient_checkpoint.end_taskgraph");
  return last < 0 ? model.getStageCount()
                  : std::min(last, model.getStageCount() - 1) + 1;
}

SmallVector<int64_t> maxRecomputation(ModelOp model, const Config &config) {
  SmallVector<int64_t> amounts(model.getStageCount(), 0);
  if (config.get("gradient_checkpoint.type") != "auto")
    return amounts;
  Activations activations(model.getFunction(Purpose::Train));
  for (int64_t stage : llvm::seq(countRecomputingStages(model, config)))
    amounts[stage] = std::ssize(
        activations.listSacrifices(stage, estimateSlots(model, config, stage)));
  return amounts;
}

/// Returns the values that the training function marked.
static SmallVector<Value> takeMarks(ModelOp model) {
  SmallVector<Value> marked;
  model.walk([&](nn::CheckpointOp mark) {
    if (mark->getParentOfType<FunctionOp>().getPurpose() == Purpose::Train)
      marked.push_back(mark.getInput());
    decompose(mark);
  });
  return marked;
}

static void addCheck(FunctionOp train) {
  auto check =
      cast<FunctionOp>(OpBuilder::atBlockEnd(train->getBlock()).clone(*train));
  check.setPurpose(Purpose::Check);
  for (WriteOp write : llvm::make_early_inc_range(check.getOps<WriteOp>()))
    write.erase();
  eraseUnused(check);
}

static LogicalResult rematerialize(ModelOp model, const Config &config,
                                   ArrayRef<int64_t> amounts) {
  StringRef type = config.get("gradient_checkpoint.type");
  if (type.empty())
    return success();
  FunctionOp train = model.getFunction(Purpose::Train);
  SmallVector<Value> marked = takeMarks(model);
  if (type == "collection" && marked.empty())
    return emitError(train.getLoc(),
                     "gradient_checkpoint.type=collection keeps what the model "
                     "marks, but the loss depends on no mark; call "
                     "epl.checkpoint(tensor) in forward, or use auto");
  if (checksGradients(config) && !model.getFunction(Purpose::Check))
    addCheck(train);

  Activations activations(train);
  OpSet dropped;
  for (int64_t stage : llvm::seq(countRecomputingStages(model, config))) {
    int64_t slots = estimateSlots(model, config, stage);
    if (type == "collection") {
      dropped.insert_range(activations.betweenMarks(stage, slots, marked));
      continue;
    }
    for (auto [index, sacrifice] :
         llvm::enumerate(activations.listSacrifices(stage, slots)))
      if (stage >= std::ssize(amounts) || std::cmp_less(index, amounts[stage]))
        dropped.insert_range(sacrifice);
  }
  if (dropped.empty() && amounts.empty())
    emitRemark(train.getLoc(), "nothing is recomputed, since that would save "
                               "this model no memory");
  Recomputer(activations, std::move(dropped)).rewrite(train);
  return success();
}

namespace {
struct Rematerialize : impl::RematerializeBase<Rematerialize> {
  using RematerializeBase::RematerializeBase;

  void runOnOperation() override {
    if (failed(transformLocalModel(getOperation(), getArgument(),
                                   [&](ModelOp model, const Config &config) {
                                     return rematerialize(model, config,
                                                          *amounts);
                                   })))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
