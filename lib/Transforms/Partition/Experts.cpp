// Divides the experts' weights, and their update, along the expert axis.
//
// That axis runs through replicas, whose activations differ already. They take
// no part in its plan: to it, a grouped matmul reads its own experts' matrices
// and gives a whole result, and --epl-route-rows makes that true.

#include "AxisPlan.h"
#include "epl/Dialect/EPL/Context.h"
#include "epl/Transforms/Dataflow.h"

using namespace mlir;

namespace epl {

static const Placement byExpert = Placement::split(0);

static bool isOver(Operation *op, StringRef axis) {
  auto own = op->getAttrOfType<StringAttr>("axis");
  return own && own == axis;
}

bool isSameInAllReplicas(Operation *op) {
  return isa<AllReduceOp, AllGatherOp>(op) && isOver(op, dataAxis);
}

OpSet findVarying(FunctionOp function) {
  ArrayRef<StringAttr> axes = function.getParentOp().getMeshAttr().getAxes();
  return downstreamOf(
      function,
      [&](Operation *op) {
        auto value = dyn_cast<RunValueOp>(op);
        StringAttr axis = value && value.getKind() == RunValue::Rank
                              ? axes[value.getIndex()]
                              : op->getAttrOfType<StringAttr>("axis");
        return isa<InputOp>(op) ||
               (axis && (isBatchAxis(axis) || axis == contextAxis));
      },
      [](Operation *op) {
        return !isSameInAllReplicas(op) &&
               !(isa<nn::GroupedOuterOp>(op) && op->hasAttr(byExpertAttrName));
      });
}

/// A device gets the rows of its whole group, so only the sum from group to
/// group is left.
static LogicalResult narrowSum(nn::GroupedOuterOp outer) {
  for (Operation *op = outer; op->hasOneUse();) {
    op = *op->user_begin();
    if (isa<AllReduceOp>(op) && isOver(op, dataAxis)) {
      cast<AllReduceOp>(op).setAxis(expertDataAxis);
      return success();
    }
    if (!isa<AccumulateOp>(op) && !isOver(op, splitAxis))
      break;
  }
  return emitError(
      outer.getLoc(),
      "expert.device_count needs each replica to route its own "
      "rows, but these have been mixed across the batch, as a sort "
      "of all tokens does; give the experts the rows in their own "
      "order, or leave out expert.device_count");
}

/// Adds the parameters whose first dimension becomes the groups of `matrices`.
static void findWeights(const AxisPlan &plan, Value matrices, Placement split,
                        DenseMap<Attribute, Placement> &weights) {
  auto result = cast<OpResult>(matrices);
  std::optional<Sharding> sharding = plan.shardingFor(result, split);
  if (!sharding)
    return;
  if (auto read = dyn_cast<ReadOp>(result.getOwner());
      read && split == byExpert)
    weights[read.getParameterAttr()] = split;
  for (OpOperand &operand : result.getOwner()->getOpOperands())
    findWeights(plan, operand.get(), plan.neededBy(operand, *sharding),
                weights);
}

static void spread(AxisPlan &plan,
                   const DenseMap<Attribute, Placement> &weights) {
  for (Operation &op : plan.function.getOps())
    if (isa<ReadOp, WriteOp, GradientOp>(op))
      plan.setPlacement(&op, weights.lookup(op.getAttr("parameter")));
  plan.propagate(0, [](InputOp) { return false; });
}

/// Divides the optimizer state whose next value is divided. False if there is
/// no more.
static bool addState(const AxisPlan &plan,
                     DenseMap<Attribute, Placement> &weights) {
  FunctionOp train = plan.function;
  SymbolTable symbols(train.getParentOp());
  DenseSet<Attribute> read;
  for (ReadOp op : train.getOps<ReadOp>())
    read.insert(op.getParameterAttr());
  size_t before = weights.size();
  for (WriteOp write : train.getOps<WriteOp>())
    if (plan.placementOf(write.getValue()) == byExpert &&
        read.contains(write.getParameterAttr()) &&
        symbols.lookup<ParameterOp>(write.getParameter()).getRole() ==
            Role::Optimizer)
      weights.try_emplace(write.getParameterAttr(), byExpert);
  return weights.size() > before;
}

LogicalResult planExpertAxis(AxisPlan &plan,
                             DenseMap<Attribute, Placement> &weights) {
  SmallVector<Operation *> products = opsOf(plan.function);
  llvm::erase_if(products, std::not_fn(isGrouped));
  for (Operation *op : products) {
    op->setDiscardableAttr(byExpertAttrName, UnitAttr::get(op->getContext()));
    if (auto outer = dyn_cast<nn::GroupedOuterOp>(op);
        outer && failed(narrowSum(outer)))
      return failure();
    auto groups = static_cast<unsigned>(factorsOf(op).factors.size() - 1);
    plan.setSharding(op, Sharding{groups, 1, nn::FactorKind::Parallel});
  }
  plan.excluded = findVarying(plan.function);
  plan.excluded.insert_range(products);

  bool trains = plan.function.getPurpose() == Purpose::Train;
  if (trains)
    for (auto matmul : plan.function.getOps<nn::GroupedMatmulOp>())
      findWeights(plan, matmul.getRhs(), byExpert, weights);
  do
    spread(plan, weights);
  while (trains && addState(plan, weights));
  plan.settle();
  return success();
}

} // namespace epl
