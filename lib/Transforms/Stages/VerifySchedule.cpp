// Reads the stages' sections and messages, and checks that they can run.

#include "epl/Transforms/Passes.h"
#include "epl/Transforms/PipelineSchedule.h"
#include "epl/Transforms/Utils.h"

#include <map>

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_VERIFYSCHEDULE
#include "epl/Transforms/Passes.h.inc"

static std::vector<Section> sectionsOf(FunctionOp function) {
  // Constants may stand before the prologue's mark.
  std::vector<Section> sections{{Phase::Prologue}};
  for (Operation &op : function.getOps()) {
    if (auto mark = dyn_cast<SectionOp>(op);
        mark && (sections.size() > 1 || mark.getPhase() != Phase::Prologue))
      sections.push_back(
          {mark.getPhase(), static_cast<int64_t>(mark.getChunk())});
    if (auto math = dyn_cast<nn::MathOpInterface>(op))
      sections.back().flops += static_cast<double>(math.getFlops());
    if (isa<SendOp, ReceiveOp>(op))
      sections.back().messages.push_back(
          {isa<SendOp>(op), op.getAttrOfType<IntegerAttr>("peer").getInt(),
           op.getAttrOfType<IntegerAttr>("tag").getInt()});
  }
  return sections;
}

static bool isWellFormed(ArrayRef<Section> sections, bool hasMicroBatches) {
  if (!hasMicroBatches)
    return sections.size() == 1;
  auto count = [&](Phase phase) {
    return llvm::count_if(sections,
                          [&](const Section &s) { return s.phase == phase; });
  };
  auto chunks = count(Phase::Forward);
  return chunks > 0 && count(Phase::Backward) == chunks &&
         (count(Phase::Weights) == 0 || count(Phase::Weights) == chunks) &&
         count(Phase::Prologue) == 1 && count(Phase::Update) == 1 &&
         sections.back().phase == Phase::Update;
}

static LogicalResult checkTypes(ArrayRef<FunctionOp> functions) {
  // Not a DenseMap, which keeps some keys for itself.
  std::map<uint64_t, SendOp> sends;
  for (FunctionOp function : functions)
    for (SendOp send : function.getOps<SendOp>())
      if (!sends.try_emplace(send.getTag(), send).second)
        return emitError(send.getLoc())
               << "tag " << send.getTag() << " is sent a second time";
  for (FunctionOp function : functions)
    for (ReceiveOp receive : function.getOps<ReceiveOp>())
      if (SendOp send = sends[receive.getTag()];
          send && !endsAgree(send, receive))
        return emitError(receive.getLoc())
               << "tag " << receive.getTag() << " is sent as "
               << (send.getSharded() ? "shards " : "")
               << send.getValue().getType() << ", but received as "
               << (receive.getSharded() ? "shards " : "") << receive.getType();
  return success();
}

FailureOr<PipelineSchedule> pipelineScheduleOf(ModelOp model, Purpose purpose) {
  Config config;
  if (failed(readConfig(model, config)))
    return failure();
  FunctionOp first = model.getFunction(purpose);
  int64_t microBatches = 1;
  if (first && first.isStep())
    microBatches = maxShareOf(config, model.getAxisSize(microAxis));
  else if (first && !first.getOps<SectionOp>().empty())
    microBatches = model.getAxisSize(microAxis);
  if (microBatches > maxMicroBatches)
    return emitError(model.getLoc())
           << "a job takes at most " << maxMicroBatches << " micro-batches";
  PipelineSchedule stages;
  SmallVector<FunctionOp> functions;
  for (int64_t stage = 0; stage < model.getStageCount(); ++stage) {
    FunctionOp function = model.getFunction(purpose, stage);
    if (function)
      stages.push_back({sectionsOf(function)});
    if (!function || !isWellFormed(stages.back().sections, microBatches > 1))
      return emitError(model.getLoc())
             << "stage " << stage << " lacks its '" << stringifyPurpose(purpose)
             << "' function or that function's sections; run "
                "--epl-outline-stages first";
    for (SectionOp mark : function.getOps<SectionOp>())
      if (mark.getPhase() != Phase::Prologue &&
          mark.getPhase() != Phase::Update && mark.getChunkAttr() &&
          mark.getChunkAttr().getInt() % model.getStageCount() != stage)
        return emitError(mark.getLoc())
               << "chunk " << mark.getChunkAttr().getInt()
               << " does not lie in stage " << stage;
    functions.push_back(function);
  }
  if (failed(checkTypes(functions)))
    return failure();

  schedule(stages, config.get("pipeline.strategy"), microBatches);
  std::vector<std::string> stuck = findDeadlock(stages);
  if (stuck.empty())
    return stages;
  InFlightDiagnostic error = emitError(model.getLoc());
  error << "the ranks of '" << stringifyPurpose(purpose)
        << "' would deadlock; in the first replica, the stages begin at ranks ";
  SmallVector<int64_t> firstRanks{0};
  for (int64_t stage = 0; stage + 1 < model.getStageCount(); ++stage)
    firstRanks.push_back(firstRanks.back() +
                         model.getAxisSize(splitAxis, stage));
  error << firstRanks;
  for (const std::string &line : stuck)
    error.attachNote() << line;
  return error;
}

static LogicalResult verifySchedule(ModelOp model) {
  for (FunctionOp function : model.getOps<FunctionOp>())
    if (function.getStage() == 0 &&
        failed(pipelineScheduleOf(model, function.getPurpose())))
      return failure();
  return success();
}

namespace {
struct VerifySchedule : impl::VerifyScheduleBase<VerifySchedule> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(), Form::Local,
                              verifySchedule)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
