// batch_statistics=local. A statistic is a reduction over the batch, or what
// follows from such alone. Where the loss is not linear in one that depends on
// a weight, as a router's balancing loss is not, each run of rows gets its own:
// the work is repeated along a new first dimension, which the devices and the
// micro-batches then divide. A run's sums are scaled up to the whole batch's.

#include "../Partition/AxisPlan.h"
#include "epl/Dialect/EPL/Context.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_DIVIDESTATISTICS
#include "epl/Transforms/Passes.h.inc"

namespace {

using nn::FactorKind;

nn::Shape prepended(int64_t first, ArrayRef<int64_t> rest, int64_t shift = 0) {
  nn::Shape list{first};
  for (int64_t entry : rest)
    list.push_back(entry + shift);
  return list;
}

bool canRepeat(Operation *op) {
  return op->hasTrait<nn::PerElement>() ||
         isa<nn::BroadcastOp, nn::ReshapeOp, nn::TransposeOp, nn::SliceOp,
             nn::PadOp, nn::ConcatOp, nn::InRangeOp, nn::GatherOp,
             nn::ScatterAddOp, nn::ReduceOp, nn::ArgMaxOp, nn::ScanOp,
             nn::SoftmaxOp, nn::LogSoftmaxOp, nn::ContractOp>(op);
}

/// Adapts the attributes to a new first dimension of all tensors.
void addDimension(Operation *op) {
  Builder b(op);
  auto change = [&](StringRef name, int64_t first, int64_t shift) {
    if (auto list = op->getAttrOfType<DenseI64ArrayAttr>(name)) {
      nn::Shape changed = prepended(first, list, shift);
      op->setAttr(name, b.getDenseI64ArrayAttr(
                            ArrayRef(changed).drop_front(first < 0 ? 1 : 0)));
    }
  };
  change("dims", 0, 1);
  change("permutation", 0, 1);
  change("starts", 0, 0);
  change("steps", 1, 0);
  change("axes", -1, 1);
  if (auto axis = op->getAttrOfType<IntegerAttr>("axis"))
    op->setAttr("axis", b.getI64IntegerAttr(axis.getInt() + 1));
  llvm::TypeSwitch<Operation *>(op)
      .Case<nn::GatherOp, nn::ScatterAddOp>(
          [](auto indexing) { indexing.setBatch(indexing.getBatch() + 1); })
      .Case([](nn::ContractOp contract) {
        StringRef letters =
            "zyxwvutsrqponmlkjihgfedcbaZYXWVUTSRQPONMLKJIHGFEDCBA";
        StringRef run = letters.substr(
            letters.find_first_not_of(contract.getEquation()), 1);
        auto [lhs, rhs, result] = contract.getLetters();
        contract.setEquation(
            (run + lhs + "," + run + rhs + "->" + run + result).str());
      });
}

/// Whether the mean of its results for the runs is its result for their mean.
bool commutesWithMean(Operation *op, ArrayRef<unsigned> operands) {
  auto math = dyn_cast<nn::MathOpInterface>(op);
  return !math || math.isLinearIn(operands) ||
         isa<nn::AddOp, nn::SubOp, nn::ConcatOp, nn::DetachOp,
             nn::CheckpointOp>(op) ||
         (isa<nn::SelectOp>(op) && operands.front() != 0) ||
         (isa<nn::CastOp>(op) && nn::isFloat(op->getResult(0)));
}

OpSet findSourcesOfLoss(FunctionOp train) {
  OpSet sources;
  for (Operation &op : llvm::reverse(*train.getBody()))
    if (auto output = dyn_cast<OutputOp>(op);
        sources.contains(&op) || (output && output.getName() == "loss"))
      for (Value operand : op.getOperands())
        sources.insert(operand.getDefiningOp());
  return sources;
}

/// A vector that does not train, such as the classes' weights, is no weight.
OpSet findWeighted(FunctionOp train) {
  DenseSet<StringRef> trained;
  for (OptimizerOp optimizer : train.getParentOp().getOps<OptimizerOp>())
    for (ParameterOp parameter : optimizer.getGroup())
      trained.insert(parameter.getSymName());
  return downstreamOf(train, [&](Operation *op) {
    auto read = dyn_cast<ReadOp>(op);
    return read &&
           (nn::rankOf(read) > 1 || trained.contains(read.getParameter()));
  });
}

class StatisticsDivider {
public:
  StatisticsDivider(FunctionOp train, int64_t runs)
      : plan(train, dataAxis, runs), runs(runs) {
    plan.dividesMeans = true;
    plan.propagate(0);
    plan.settle();
  }

  LogicalResult rewrite() {
    SmallVector<std::pair<Value, Value>> replacements;
    for (Operation *op : findNonlinear()) {
      Value result = op->getResult(0), each = forEachRun(op);
      if (!each)
        return failure();
      nn::BuilderAfter b(each);
      if (Placement rows = plan.placementOf(result); rows.isSplit())
        replacements.emplace_back(result, joinRuns(b, each, result, rows));
      else if (nn::elementTypeOf(result).isF32())
        replacements.emplace_back(result,
                                  b.reduce(nn::Reduction::Mean, each, 0));
    }
    for (auto [whole, local] : replacements)
      whole.replaceAllUsesWith(local);
    eraseUnused(plan.function);
    return success();
  }

private:
  /// The operations that the loss needs for each run, in order. Also finds the
  /// statistics.
  llvm::SetVector<Operation *> findNonlinear() {
    OpSet sources = findSourcesOfLoss(plan.function),
          weighted = findWeighted(plan.function), learned;
    llvm::SetVector<Operation *> found;
    for (Operation &op : plan.function.getOps()) {
      SmallVector<unsigned> operands;
      bool follows = false, isDiscrete = false;
      for (auto [index, operand] : llvm::enumerate(op.getOperands())) {
        Operation *source = operand.getDefiningOp();
        follows |= statistics.contains(source);
        if (learned.contains(source))
          operands.push_back(index);
        // Only f32 has a mean, so what reads anything else runs for each run.
        isDiscrete |= found.contains(source) && learned.contains(source) &&
                      !nn::elementTypeOf(operand).isF32();
      }
      std::optional<Sharding> sharding = plan.shardingOf(&op);
      FactorKind kind = sharding ? sharding->kind : FactorKind::Parallel;
      bool reduces = kind != FactorKind::Parallel;
      if (reduces || (follows && !sharding))
        statistics.insert(&op);
      if (reduces ? weighted.contains(&op) : !sharding && !operands.empty())
        learned.insert(&op);
      bool isExtreme = learned.contains(&op) &&
                       (kind == FactorKind::Max || kind == FactorKind::Min);
      if (sources.contains(&op) &&
          (isExtreme || isDiscrete ||
           (!operands.empty() &&
            (sharding || !commutesWithMean(&op, operands)))))
        found.insert(&op);
    }
    return found;
  }

  /// A dimension of rows is groups, runs and the rows of a run.
  nn::Shape unfoldedShape(Value whole, Placement rows) const {
    nn::Shape shape(nn::shapeOf(whole));
    shape[rows.dim] /= rows.groups * runs;
    shape.insert(shape.begin() + rows.dim, {rows.groups, runs});
    return shape;
  }

  static nn::Shape runsFirst(Value whole, Placement rows) {
    return prepended(rows.dim + 1,
                     nn::otherDims(nn::rankOf(whole) + 2, rows.dim + 1));
  }

  nn::Shape shapeByRun(Value whole, Placement rows) const {
    nn::Shape shape = prepended(runs, nn::shapeOf(whole));
    if (rows.isSplit())
      shape[rows.dim + 1] /= runs;
    return shape;
  }

  Value splitRuns(nn::MathBuilder &b, Value whole, Placement rows) const {
    return b.reshape(b.transpose(b.reshape(whole, unfoldedShape(whole, rows)),
                                 runsFirst(whole, rows)),
                     shapeByRun(whole, rows));
  }

  Value joinRuns(nn::MathBuilder &b, Value each, Value whole,
                 Placement rows) const {
    nn::Shape order = runsFirst(whole, rows);
    each = b.reshape(each, applyPermutation(unfoldedShape(whole, rows), order));
    return b.reshape(b.transpose(each, invertPermutationVector(order)),
                     nn::shapeOf(whole));
  }

  static Value refuse(Operation *op) {
    emitError(op->getLoc())
        << "batch_statistics=local cannot take this " << op->getName()
        << " for each shard and micro-batch alone; use sums, means and "
           "elementwise operations, or batch_statistics=global";
    return {};
  }

  /// The result for each run of rows; null after an error.
  Value forEachRun(Operation *op) {
    if (Value known = results.lookup(op))
      return known;
    std::optional<Sharding> sharding = plan.shardingOf(op);
    Value result = op->getResult(0);
    if (!canRepeat(op) || (isa<nn::GatherOp>(op) && sharding &&
                           sharding->kind != FactorKind::Parallel))
      return refuse(op);
    nn::BuilderAfter b(result);
    SmallVector<Value> operands;
    for (OpOperand &operand : op->getOpOperands()) {
      Value value = operand.get();
      Placement rows = sharding ? plan.neededBy(operand) : Placement();
      if (statistics.contains(value.getDefiningOp()))
        value = rows.isSplit() ? refuse(op) : forEachRun(value.getDefiningOp());
      else if (rows.isSplit())
        value = splitRuns(b, value, rows);
      else
        value = b.broadcast(value, shapeByRun(value, rows),
                            nn::otherDims(nn::rankOf(value) + 1, 0));
      if (!value)
        return {};
      operands.push_back(value);
    }
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    addDimension(copy);
    Value each = copy->getResult(0);
    each.setType(
        nn::typeOf(result).clone(shapeByRun(result, plan.placementOf(result))));
    if (sharding && sharding->kind == FactorKind::Sum)
      each = b.mul(each, static_cast<double>(runs));
    return results[op] = each;
  }

  AxisPlan plan;
  int64_t runs;
  OpSet statistics;
  DenseMap<Operation *, Value> results;
};

LogicalResult divideStatistics(ModelOp model) {
  Config config;
  if (failed(readConfig(model, config)))
    return failure();
  bool colocated = config.getFlag("cluster.colocate_split_and_replicate");
  int64_t runs = countBatchShards(model) * countRunsOfRows(model, colocated) *
                 model.getAxisSize(microAxis);
  if (config.get("batch_statistics") != "local" || runs == 1)
    return success();
  return StatisticsDivider(model.getFunction(Purpose::Train), runs).rewrite();
}

struct DivideStatistics : impl::DivideStatisticsBase<DivideStatistics> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(), Form::Source,
                              divideStatistics)))
      signalPassFailure();
  }
};

} // namespace
} // namespace epl
