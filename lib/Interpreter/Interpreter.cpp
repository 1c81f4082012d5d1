// Runs the stages of a step in turns, each until it must wait for another.

#include "Stage.h"
#include "epl/Dialect/EPL/Context.h"

using namespace mlir;

namespace epl::interpreter {
namespace {

/// Runs until no stage can go on.
LogicalResult runInTurns(std::deque<Stage> &stages) {
  for (bool hasRun = true; std::exchange(hasRun, false);)
    for (Stage &stage : stages)
      for (; stage.canRun(); hasRun = true)
        if (failed(stage.runNext()))
          return failure();
  return success();
}

/// Reports each stage that still waits, or else a message that nobody took.
LogicalResult checkFinished(const std::deque<Stage> &stages, const Step &step) {
  LogicalResult status = success();
  for (const Stage &stage : stages) {
    if (stage.getCursor().isDone())
      continue;
    auto receive = cast<ReceiveOp>(stage.getCursor().operation());
    status = emitError(receive.getLoc())
             << "stage " << receive->getParentOfType<FunctionOp>().getStage()
             << " waits for ever for tag " << receive.getTag() << " from stage "
             << receive.getPeer();
  }
  if (failed(status))
    return failure();
  for (const auto &[route, messages] : step.mail) {
    if (messages.empty())
      continue;
    SendOp send = messages.front().send;
    return emitError(send.getLoc())
           << "stage " << send.getPeer() << " leaves a message of tag "
           << send.getTag() << " unreceived";
  }
  return success();
}

} // namespace

RankedTensorType getGlobalType(InputOp input) {
  auto model = input->getParentOfType<ModelOp>();
  bool isLocal = model.getForm() == Form::Local;
  return scaled(input.getType(), 0, isLocal ? countBatchShards(model) : 1);
}

FailureOr<StepResult> runFunction(ModelOp model, Purpose purpose,
                                  const NamedTensors &state,
                                  const NamedTensors &batch,
                                  const RunValues &values) {
  Step step{model, state, batch, {}, {}};
  std::deque<Stage> stages;
  for (FunctionOp function : model.getOps<FunctionOp>())
    if (function.getPurpose() == purpose &&
        failed(
            stages.emplace_back(function, step, values).getCursor().verify()))
      return failure();
  if (failed(runInTurns(stages)) || failed(checkFinished(stages, step)))
    return failure();
  return std::move(step.result);
}

} // namespace epl::interpreter
