// The operations of the epl dialect, as one stage's devices run them.

#include "Stage.h"

#include "Parameters.h"
#include "epl/Dialect/EPL/Context.h"
#include "epl/Dialect/EPL/Time.h"
#include "epl/Support/Config.h"

using namespace mlir;

namespace epl::interpreter {

/// Those of pipeline.replica_shares, once the function has been made for them.
static std::vector<int64_t> sharesOf(FunctionOp function) {
  ModelOp model = function.getParentOp();
  auto text =
      model.getConfig()
          ? model.getConfigAttr().getAs<StringAttr>("pipeline.replica_shares")
          : nullptr;
  Config config;
  if (!text || !function.isStep() || model.getAxisSize(ownerAxis) == 1 ||
      llvm::errorToBool(config.add("pipeline.replica_shares", text)))
    return {};
  std::vector<int64_t> shares = config.getIntegers("pipeline.replica_shares");
  shares.resize(model.getAxisSize(dataAxis), 1);
  return shares;
}

static int64_t countTurns(Devices &devices, FunctionOp function) {
  devices.shares = sharesOf(function);
  return devices.shares.empty() ? devices.axisSize(microAxis)
                                : *llvm::max_element(devices.shares);
}

Stage::Stage(FunctionOp function, Step &step, const RunValues &values)
    : index(function.getStage()), step(step),
      devices(step.model, static_cast<int64_t>(index), values),
      cursor(function, countTurns(devices, function)) {}

bool Stage::canRun() {
  if (cursor.isDone())
    return false;
  auto receive = dyn_cast<ReceiveOp>(cursor.operation());
  return !receive || !inbox(receive).empty();
}

LogicalResult Stage::runNext() {
  Operation *op = cursor.operation();
  devices.microBatch = cursor.microBatch();
  if (failed(runOnAllDevices(op)))
    return failure();
  for (Value operand : op->getOperands())
    if (cursor.isLastUse(operand))
      for (int64_t rank = 0; rank < devices.count(); ++rank)
        devices[rank].release(operand);
  cursor.advance();
  return success();
}

LogicalResult Stage::runOnAllDevices(Operation *op) {
  if (auto typed = dyn_cast<ReceiveOp>(op))
    return receive(typed);
  if (devices.runCollective(op) ||
      dispatch<SendOp>(op, [&](SendOp typed) { send(typed); }))
    return success();
  for (int64_t rank = 0; rank < devices.count(); ++rank) {
    LogicalResult status =
        TypeSwitch<Operation *, LogicalResult>(op)
            .Case<InputOp, OutputOp, ReadOp, WriteOp, GradientOp, RunValueOp,
                  YieldOp, AccumulateOp>(
                [&](auto typed) { return run(typed, rank); })
            .Case<TransferOp, OptimizationBarrierOp, ToHostOp, ToDeviceOp>(
                [&](auto same) {
                  devices[rank].copy(same, devices[rank][same.getInput()]);
                  return success();
                })
            // A scope's body has run already, and has set its results.
            .Case<ReplicateOp, SplitOp, SectionOp>(
                [](auto) { return success(); })
            .Default([&](auto) { return runMath(op, devices[rank]); });
    if (failed(status))
      return failure();
  }
  return success();
}

std::deque<Message> &Stage::inbox(ReceiveOp op) {
  return step.mail[{op.getPeer(), index, op.getTag()}];
}

void Stage::send(SendOp op) {
  Message message{op, {}};
  for (int64_t replica = 0; replica < devices.axisSize(dataAxis); ++replica) {
    std::vector<Tensor> &tensors = message.tensors.emplace_back();
    for (int64_t place = 0; place < devices.axisSize(splitAxis); ++place)
      tensors.push_back(devices[devices.rankAt(replica, place)][op.getValue()]);
  }
  step.mail[{index, op.getPeer(), op.getTag()}].push_back(std::move(message));
}

/// One of the equal runs of the shards' elements, end to end.
static Tensor takeRun(ArrayRef<Tensor> shards, RankedTensorType type,
                      int64_t number) {
  Tensor joined(type.clone({std::ssize(shards) * shards.front().size()}));
  for (auto [place, shard] : llvm::enumerate(shards))
    joined.put(shard,
               stridedOffsets({shard.size()}, {1},
                              static_cast<int64_t>(place) * shard.size()));
  Tensor run(type);
  run.take(joined, stridedOffsets({run.size()}, {1}, number * run.size()));
  return run;
}

LogicalResult Stage::receive(ReceiveOp op) {
  Message message = std::move(inbox(op).front());
  inbox(op).pop_front();
  Type sent = message.send.getValue().getType();
  if (!endsAgree(message.send, op))
    return emitError(op.getLoc())
           << "expected " << op.getType() << ", but stage " << op.getPeer()
           << " sent " << sent;
  for (int64_t rank = 0; rank < devices.count(); ++rank) {
    const std::vector<Tensor> &tensors =
        message.tensors[devices.coordinate(rank, dataAxis)];
    int64_t place = devices.coordinate(rank, splitAxis);
    devices[rank].copy(op, op.getSharded()
                               ? takeRun(tensors, op.getType(), place)
                               : tensors[place % tensors.size()]);
  }
  return success();
}

ParameterOp Stage::lookUp(FlatSymbolRefAttr name) {
  return step.model.lookupSymbol<ParameterOp>(name.getAttr());
}

LogicalResult Stage::record(Operation *op, NamedTensors &tensors,
                            StringRef what, StringRef name,
                            const Tensor &tensor, int64_t rank) const {
  if (rank == 0)
    tensors.insert_or_assign(name.str(), tensor);
  else if (!tensors.find(name)->second.equals(tensor))
    return emitError(op->getLoc())
           << what << " '" << name << "' differs between ranks 0 and " << rank
           << " of stage " << index;
  return success();
}

LogicalResult Stage::run(InputOp op, int64_t rank) {
  devices.shard(step.batch.at(op.getName().str()), contextDataAxis, rank, Cut(),
                devices[rank].define(op));
  return success();
}

LogicalResult Stage::run(OutputOp op, int64_t rank) {
  Tensor value = devices[rank][op.getValue()];
  if (!value.shape().empty())
    value = devices.gather(op.getValue(), contextDataAxis, rank, Cut());
  return record(op, step.result.outputs, "output", op.getName(), value, rank);
}

LogicalResult Stage::run(ReadOp op, int64_t rank) {
  shardParameter(lookUp(op.getParameterAttr()),
                 step.state.at(op.getParameter().str()), devices, rank,
                 devices[rank].define(op));
  return success();
}

LogicalResult Stage::run(WriteOp op, int64_t rank) {
  ParameterOp parameter = lookUp(op.getParameterAttr());
  Tensor whole =
      joinParameter(parameter, op.getValue(),
                    parameter.getUnshardedShape().has_value(), devices, rank);
  return record(op, step.result.written, "parameter", op.getParameter(), whole,
                rank);
}

LogicalResult Stage::run(GradientOp op, int64_t rank) {
  devices[rank].copy(op, devices[rank][op.getValue()]);
  Tensor whole = joinParameter(lookUp(op.getParameterAttr()), op.getValue(),
                               op.getFlatShard(), devices, rank);
  return record(op, step.result.gradients, "the gradient of", op.getParameter(),
                whole, rank);
}

LogicalResult Stage::run(RunValueOp op, int64_t rank) {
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
    auto optimizers = llvm::to_vector(step.model.getOps<OptimizerOp>());
    scalar.reals[0] = optimizers[op.getIndex()].getSetting("lr");
    break;
  }
  return success();
}

LogicalResult Stage::run(YieldOp op, int64_t rank) {
  for (auto [value, outer] :
       llvm::zip_equal(op.getValues(), op->getParentOp()->getResults()))
    devices[rank].copy(outer, devices[rank][value]);
  return success();
}

LogicalResult Stage::run(AccumulateOp op, int64_t rank) {
  if (devices.isDone(rank))
    return success();
  Tensor total = devices[rank][op.getInput()];
  if (cursor.microBatch() > 0)
    combine(op.getCombiner(), devices[rank][op], total);
  devices[rank].copy(op, total);
  return success();
}

} // namespace epl::interpreter
