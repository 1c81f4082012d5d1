// Runs a function's operations in order, each on every device before the next.

#include "Devices.h"

using namespace mlir;

namespace epl::interpreter {
namespace {

RankedTensorType withRowsTimes(RankedTensorType type, int64_t factor) {
  SmallVector<int64_t> shape(type.getShape());
  shape.front() *= factor;
  return type.clone(shape);
}

LogicalResult checkRange(Operation *op, const Tensor &indices, int64_t limit,
                         StringRef what) {
  for (int64_t index : indices.integers)
    if (index < 0 || index >= limit)
      return emitError(op->getLoc())
             << what << " " << index << " is outside [0, " << limit << ")";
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
  return success();
}

LogicalResult runMath(Operation *op, Frame &frame) {
  if (failed(checkIndices(op, frame)))
    return failure();
  for (auto *runFamily :
       {runElementwise, runSource, runMovement, runReduction, runContraction,
        runWindow, runComposite, runAttention})
    if (runFamily(op, frame)) {
      for (Value result : op->getResults())
        frame.wrapIntegers(result);
      return success();
    }
  return emitError(op->getLoc())
         << "the interpreter cannot run '" << op->getName() << "'";
}

class Step {
public:
  Step(ModelOp model, const NamedTensors &state, const NamedTensors &batch,
       const RunValues &values)
      : model(model), state(state), batch(batch), devices(model, values) {}

  LogicalResult runOnAllDevices(Operation *op) {
    if (devices.runCollective(op))
      return success();
    for (int64_t rank = 0; rank < devices.count(); ++rank) {
      LogicalResult status =
          TypeSwitch<Operation *, LogicalResult>(op)
              .Case<InputOp, OutputOp, ReadOp, WriteOp, GradientOp, RunValueOp,
                    YieldOp>([&](auto typed) { return run(typed, rank); })
              // Their bodies have run already, and have set their results.
              .Case<ReplicateOp, SplitOp>([](auto) { return success(); })
              .Default([&](auto) { return runMath(op, devices[rank]); });
      if (failed(status))
        return failure();
    }
    return success();
  }

  /// Frees the operands that no later operation uses.
  void releaseOperands(Operation *op) {
    for (Value operand : op->getOperands())
      if (--usesLeft.try_emplace(operand, operand.getNumUses()).first->second ==
          0)
        for (int64_t rank = 0; rank < devices.count(); ++rank)
          devices[rank].release(operand);
  }

  StepResult result;

private:
  /// Keeps the first device's tensor, and checks each other's against it.
  static LogicalResult record(Operation *op, NamedTensors &tensors,
                              StringRef what, StringRef name,
                              const Tensor &tensor, int64_t rank) {
    if (rank == 0)
      tensors.insert_or_assign(name.str(), tensor);
    else if (!tensors.find(name)->second.equals(tensor))
      return emitError(op->getLoc())
             << what << " '" << name << "' differs between ranks 0 and "
             << rank;
    return success();
  }

  LogicalResult run(InputOp op, int64_t rank) {
    devices.shard(batch.at(op.getName().str()), dataAxis, rank, /*dim=*/0,
                  /*groups=*/1, devices[rank].define(op));
    return success();
  }

  LogicalResult run(OutputOp op, int64_t rank) {
    Tensor value = devices[rank][op.getValue()];
    if (!value.shape().empty()) {
      value = Tensor(withRowsTimes(value.type, devices.axisSize(dataAxis)));
      devices.gather(op.getValue(), dataAxis, rank, /*dim=*/0, /*groups=*/1,
                     value);
    }
    return record(op, result.outputs, "output", op.getName(), value, rank);
  }

  LogicalResult run(ReadOp op, int64_t rank) {
    devices[rank].copy(op, state.at(op.getParameter().str()));
    return success();
  }

  LogicalResult run(WriteOp op, int64_t rank) {
    return record(op, result.written, "parameter", op.getParameter(),
                  devices[rank][op.getValue()], rank);
  }

  LogicalResult run(GradientOp op, int64_t rank) {
    const Tensor &value = devices[rank][op.getValue()];
    devices[rank].copy(op, value);
    return record(op, result.gradients, "the gradient of", op.getParameter(),
                  value, rank);
  }

  LogicalResult run(RunValueOp op, int64_t rank) {
    const RunValues &values = devices[rank].run;
    Tensor &scalar = devices[rank].define(op);
    switch (op.getKind()) {
    case RunValue::Step:
      scalar.integers[0] = values.step;
      break;
    case RunValue::Rank:
      scalar.integers[0] =
          devices.coordinate(rank, devices.axisName(op.getIndex()));
      break;
    case RunValue::ValidRows:
      scalar.integers[0] = values.validRows;
      break;
    case RunValue::LearningRate:
      auto optimizers = llvm::to_vector(model.getOps<OptimizerOp>());
      scalar.reals[0] = optimizers[op.getIndex()].getSetting("lr");
      break;
    }
    return success();
  }

  LogicalResult run(YieldOp op, int64_t rank) {
    for (auto [value, outer] :
         llvm::zip_equal(op.getValues(), op->getParentOp()->getResults()))
      devices[rank].copy(outer, devices[rank][value]);
    return success();
  }

  ModelOp model;
  const NamedTensors &state;
  const NamedTensors &batch;
  Devices devices;
  DenseMap<Value, unsigned> usesLeft;
};

} // namespace

RankedTensorType getGlobalType(InputOp input) {
  Devices devices(input->getParentOfType<ModelOp>(), RunValues());
  return withRowsTimes(input.getType(), devices.axisSize(dataAxis));
}

FailureOr<StepResult> runFunction(FunctionOp function,
                                  const NamedTensors &state,
                                  const NamedTensors &batch,
                                  const RunValues &values) {
  Step step(function->getParentOfType<ModelOp>(), state, batch, values);
  WalkResult walk = function.getRegion().walk([&](Operation *op) {
    if (failed(step.runOnAllDevices(op)))
      return WalkResult::interrupt();
    step.releaseOperands(op);
    return WalkResult::advance();
  });
  if (walk.wasInterrupted())
    return failure();
  return std::move(step.result);
}

} // namespace epl::interpreter
