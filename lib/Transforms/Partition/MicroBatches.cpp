// Divides the batch in time. Unlike devices, micro-batches cannot gather from
// each other, and their sums are known only after the last.

#include "AxisPlan.h"
#include "epl/Transforms/Utils.h"

#include <numeric>

using namespace mlir;

namespace epl {

/// An output is filled in row by row, which is no matter.
static bool gathers(const AxisPlan &plan, Operation *op) {
  return !isa<OutputOp>(op) &&
         llvm::any_of(op->getOpOperands(), [&](OpOperand &operand) {
           Placement has = plan.placementOf(operand.get());
           return has.isSplit() && has != plan.neededBy(operand);
         });
}

/// Work across rows that depends on no weight, such as counting the real
/// tokens, is done on the whole batch before the first micro-batch. A vector
/// that does not train, such as the classes' weights, counts as none.
static void keepWeightlessWorkWhole(AxisPlan &plan) {
  DenseSet<StringRef> trained;
  FunctionOp train = plan.function.getParentOp().getFunction(Purpose::Train);
  for (WriteOp write : train.getOps<WriteOp>())
    trained.insert(write.getParameter());
  auto isWeight = [&](Operation *op) {
    auto read = dyn_cast<ReadOp>(op);
    return read &&
           (nn::rankOf(read) > 1 || trained.contains(read.getParameter()));
  };
  DenseSet<Operation *> weighted;
  auto defining = [](Operation *op) {
    return llvm::map_range(op->getOperands(),
                           [](Value value) { return value.getDefiningOp(); });
  };
  llvm::SetVector<Operation *> whole;
  for (Operation &op : plan.function.getOps()) {
    std::optional<Sharding> sharding = plan.shardingOf(&op);
    if (isWeight(&op) || llvm::any_of(defining(&op), [&](Operation *source) {
          return weighted.contains(source);
        }))
      weighted.insert(&op);
    else if (isa<InputOp>(op) || gathers(plan, &op) ||
             (sharding && sharding->kind != nn::FactorKind::Parallel))
      whole.insert(&op);
  }
  for (size_t next = 0; next < whole.size(); ++next) {
    plan.setSharding(whole[next], std::nullopt);
    whole.insert_range(defining(whole[next]));
  }
}

static InFlightDiagnostic needsWholeBatch(const AxisPlan &plan, Operation *op) {
  InFlightDiagnostic error = emitError(op->getLoc());
  // A collective stands at the line of the operation that it serves.
  error << (isa<nn::MathOpInterface, WriteOp>(op) ? op->getName().getStringRef()
                                                  : "this operation")
        << " needs the whole batch, but "
        << "pipeline.num_micro_batch=" << plan.devicesAt(op) << " divides it";
  error.attachNote(op->getLoc())
      << "set pipeline.num_micro_batch=1, or use operations that treat each "
         "example alone";
  return error;
}

int64_t countRunsOfRows(ModelOp model, bool colocated) {
  int64_t runs = 1;
  for (int64_t stage = 0;
       model.getTensorParallelSizes() && stage < model.getStageCount(); ++stage)
    if (colocated || !model.getSplitsAttr()[stage])
      runs = std::lcm(runs, model.getAxisSize(splitAxis, stage));
  return runs;
}

LogicalResult planMicroBatches(AxisPlan &plan, bool colocated) {
  plan.propagate(0, nullptr,
                 countRunsOfRows(plan.function.getParentOp(), colocated));
  auto ops = llvm::make_pointer_range(plan.function.getOps());
  auto gatherer =
      llvm::find_if(ops, [&](Operation *op) { return gathers(plan, op); });
  keepWeightlessWorkWhole(plan);
  plan.settle();
  // If all rows pass through such work, nothing after it is known to be a row.
  if (gatherer != ops.end() && llvm::none_of(ops, [&](Operation *op) {
        return plan.shardingOf(op).has_value();
      }))
    return needsWholeBatch(plan, *gatherer);

  // For each value known only after all micro-batches, the reduction behind it.
  DenseMap<Value, Operation *> waitsFor, summedBy;
  for (Operation &op : plan.function.getOps()) {
    if (gathers(plan, &op))
      return needsWholeBatch(plan, &op);
    Operation *awaited = nullptr, *reduction = &op;
    for (OpOperand &operand : op.getOpOperands()) {
      Operation *own = summedBy.lookup(operand.get());
      if (own && plan.neededBy(operand).isPartial())
        reduction = own;
      else if (own)
        awaited = own;
      else if (Operation *earlier = waitsFor.lookup(operand.get()))
        awaited = earlier;
    }
    bool isPartial =
        op.getNumResults() > 0 && plan.placementOf(op.getResult(0)).isPartial();
    if (awaited && (isPartial || plan.shardingOf(&op))) {
      InFlightDiagnostic error = needsWholeBatch(plan, awaited);
      error.attachNote(awaited->getLoc())
          << "or set batch_statistics=local to take this statistic on each "
             "shard and micro-batch alone";
      return error;
    }
    for (Value result : op.getResults()) {
      if (isPartial)
        summedBy[result] = reduction;
      else if (awaited)
        waitsFor[result] = awaited;
    }
  }
  return success();
}

} // namespace epl
