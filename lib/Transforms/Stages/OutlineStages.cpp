// Gives each stage its own functions: the one place where sends and receives
// enter a program. Every stage keeps the order of the whole step within each
// section, and that one order is why none waits for another in a circle.

#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_OUTLINESTAGES
#include "epl/Transforms/Passes.h.inc"

using Phases = DenseMap<Operation *, Phase>;

/// With `defersWeights`, backward work that no other stage waits for is a phase
/// of its own.
static Phases choosePhases(FunctionOp function, bool defersWeights) {
  Phases phases;
  OpSet repeating = repeatingOps(function);
  // A weight that is fetched again for a use goes wherever that use is.
  OpSet fetches;
  for (Operation &op : function.getOps()) {
    bool repeats = repeating.contains(&op);
    if (!repeats && (isa<OptimizationBarrierOp>(op) ||
                     (isFetchStep(&op) &&
                      fetches.contains(op.getOperand(0).getDefiningOp()))))
      fetches.insert(&op);
    Phase backward = defersWeights && !isa<TransferOp>(op) ? Phase::Weights
                                                           : Phase::Backward;
    // Rows of an output go back to the first stage as gradients do.
    bool returns =
        placeOf(&op).getBackward() ||
        llvm::any_of(op.getOperands(), [&](Value operand) {
          Operation *source = operand.getDefiningOp();
          return !function.isStep() && repeating.contains(source) &&
                 (phases.at(source) == Phase::Backward ||
                  placeOf(source).getChunk() > placeOf(&op).getChunk());
        });
    phases[&op] = !repeats  ? Phase::Update
                  : returns ? backward
                            : Phase::Forward;
  }
  for (Operation &op : llvm::reverse(*function.getBody())) {
    Phase phase = phases.at(&op);
    for (Value operand : op.getOperands()) {
      Phase &source = phases[operand.getDefiningOp()];
      if (fetches.contains(operand.getDefiningOp()))
        source = std::min(source, phase);
      else if (source == Phase::Update && phase != Phase::Update)
        source = Phase::Prologue;
      if (source == Phase::Weights && phase == Phase::Backward)
        source = Phase::Backward;
    }
  }
  return phases;
}

namespace {

/// One stage's function, while it is being filled.
class StageFunction {
public:
  StageFunction(FunctionOp whole, int64_t stage) {
    OpBuilder b(whole);
    function = b.create<FunctionOp>(whole.getLoc(), whole.getPurpose(),
                                    whole.getPadded(), stage);
    function.getRegion().emplaceBlock();
  }

  void addSection(Phase phase, unsigned chunk = 0) {
    auto section = OpBuilder::atBlockEnd(function.getBody())
                       .create<SectionOp>(function.getLoc(), phase, chunk);
    if (last)
      ends[*last] = section;
    last = {phase, chunk};
  }

  OpBuilder atEndOf(Phase phase, unsigned chunk) {
    Operation *end = ends.lookup({phase, isPerMicroBatch(phase) ? chunk : 0});
    return end ? OpBuilder(end) : OpBuilder::atBlockEnd(function.getBody());
  }

private:
  FunctionOp function;
  std::optional<std::pair<Phase, unsigned>> last;
  DenseMap<std::pair<Phase, unsigned>, Operation *> ends;
};

} // namespace

static void addSections(MutableArrayRef<StageFunction> stages, unsigned chunks,
                        bool defersWeights) {
  for (StageFunction &stage : stages)
    stage.addSection(Phase::Prologue);
  for (unsigned chunk : llvm::seq(chunks))
    stages[chunk % stages.size()].addSection(Phase::Forward, chunk);
  for (unsigned chunk : llvm::reverse(llvm::seq(chunks))) {
    stages[chunk % stages.size()].addSection(Phase::Backward, chunk);
    if (defersWeights)
      stages[chunk % stages.size()].addSection(Phase::Weights, chunk);
  }
  for (StageFunction &stage : stages)
    stage.addSection(Phase::Update);
}

static void outline(FunctionOp whole, StringRef strategy) {
  ModelOp model = whole.getParentOp();
  int64_t count = model.getStageCount();
  SmallVector<StageFunction, 4> stages;
  for (int64_t stage = 0; stage < count; ++stage)
    stages.emplace_back(whole, stage);
  Phases phases;
  if (model.getAxisSize(microAxis) > 1 &&
      (whole.isStep() || !repeatingOps(whole).empty())) {
    bool defersWeights =
        whole.isStep() && strategy == "ZeroBubble" && count > 1;
    phases = choosePhases(whole, defersWeights);
    addSections(stages,
                strategy == "Interleaved" && count > 1 ? 2 * count : count,
                defersWeights);
  }
  auto builderFor = [&](Operation *op) {
    return stages[stageOf(op)].atEndOf(phases.lookup(op),
                                       placeOf(op).getChunk());
  };

  IRMapping values;
  DenseMap<Operation *, int64_t> tags;
  for (auto [tag, transfer] : llvm::enumerate(whole.getOps<TransferOp>()))
    tags[transfer] = tag;
  for (Operation &op : whole.getOps()) {
    OpBuilder b = builderFor(&op);
    if (auto transfer = dyn_cast<TransferOp>(op))
      values.map(transfer.getResult(),
                 b.create<ReceiveOp>(op.getLoc(), transfer.getType(),
                                     stageOf(op.getOperand(0).getDefiningOp()),
                                     tags.at(&op), transfer.isSharded()));
    else
      b.clone(op, values)->removeDiscardableAttr(nn::placeAttrName);
    // A value leaves as soon as it is made; a sum, once it is complete.
    if (isTotal(&op))
      b = stages[stageOf(&op)].atEndOf(Phase::Update, 0);
    for (Operation *user : op.getUsers())
      if (auto transfer = dyn_cast<TransferOp>(user))
        b.create<SendOp>(user->getLoc(), values.lookup(transfer.getInput()),
                         stageOf(user), tags.at(user), transfer.isSharded());
  }
  whole.erase();
}

static LogicalResult outlineStages(ModelOp model) {
  if (!model.getTensorParallelSizes() && model.getAxisSize(microAxis) == 1)
    return success();
  Config config;
  if (failed(readConfig(model, config)))
    return failure();
  auto functions = llvm::to_vector(model.getOps<FunctionOp>());
  for (FunctionOp function : functions) {
    for (Operation &op : function.getOps()) {
      if (function.getStage() > 0 || isa<SectionOp, SendOp, ReceiveOp>(op))
        return emitError(op.getLoc(), "the stages are already outlined");
      if (!isa<TransferOp>(op) && llvm::any_of(op.getOperands(), [&](Value v) {
            return stageOf(v.getDefiningOp()) != stageOf(&op);
          }))
        return emitError(op.getLoc(), "run --epl-insert-transfers first");
    }
  }
  for (FunctionOp function : functions)
    outline(function, config.get("pipeline.strategy"));
  return success();
}

namespace {
struct OutlineStages : impl::OutlineStagesBase<OutlineStages> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(), Form::Local,
                              outlineStages)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
