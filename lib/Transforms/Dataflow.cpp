#include "epl/Transforms/Dataflow.h"

#include "epl/Dialect/NN/MathBuilder.h"

using namespace mlir;

namespace epl {

bool runsOnHost(Operation *op) {
  return op->hasTrait<nn::PerElement>() ||
         (isView(op) && !isa<nn::InRangeOp>(op)) ||
         isa<nn::ReduceOp, nn::PadOp, nn::ConcatOp, nn::RandomOp>(op);
}

bool isFetchStep(Operation *op) {
  auto gather = dyn_cast<AllGatherOp>(op);
  auto exchange = dyn_cast<AllToAllOp>(op);
  return (gather && isReplicaAxis(gather.getAxis())) ||
         (exchange && exchange.getAxis() == splitAxis) ||
         isa<nn::BroadcastOp, nn::ReshapeOp, nn::TransposeOp, nn::SliceOp,
             nn::CastOp, nn::QuantizeOp, ToDeviceOp>(op);
}

OpSet downstreamOf(FunctionOp function, function_ref<bool(Operation *)> starts,
                   function_ref<bool(Operation *)> passes) {
  OpSet reached;
  for (Operation &op : function.getOps())
    if (starts(&op) || llvm::any_of(op.getOperands(), [&](Value operand) {
          Operation *source = operand.getDefiningOp();
          return reached.contains(source) && (!passes || passes(source));
        }))
      reached.insert(&op);
  return reached;
}

static bool readsMicroBatch(Operation *op) {
  if (auto shard = dyn_cast<ShardOp>(op))
    return isInTime(shard.getAxis());
  auto value = dyn_cast<RunValueOp>(op);
  return value && value.getKind() == RunValue::Rank &&
         isInTime(op->getParentOfType<ModelOp>()
                      .getMeshAttr()
                      .getAxes()[value.getIndex()]);
}

OpSet repeatingOps(FunctionOp function) {
  return downstreamOf(
      function,
      [](Operation *op) { return readsMicroBatch(op) || isTotal(op); },
      [](Operation *op) { return !isTotal(op); });
}

ValueSet gradientValues(FunctionOp function) {
  ValueSet gradients;
  auto carries = [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (isa<AllReduceOp>(user))
      return gradients.contains(user->getResult(use.getOperandNumber()));
    return isa<GradientOp>(user) ||
           ((isMovement(user) || user->hasTrait<nn::PerElement>() ||
             isa<ReduceScatterOp, AccumulateOp>(user)) &&
            !isa<nn::BroadcastOp>(user) &&
            gradients.contains(user->getResult(0)));
  };
  for (Operation &op : llvm::reverse(*function.getBody()))
    for (Value result : op.getResults())
      if (!result.use_empty() && llvm::all_of(result.getUses(), carries))
        gradients.insert(result);
  return gradients;
}

OpSet updateOps(FunctionOp function) {
  OpSet update = downstreamOf(function, llvm::IsaPred<GradientOp>);
  for (Operation &op : llvm::reverse(*function.getBody()))
    if (!op.use_empty() && llvm::all_of(op.getUsers(), [&](Operation *user) {
          return update.contains(user) && !isa<GradientOp>(user);
        }))
      update.insert(&op);
  return update;
}

SmallVector<ParameterOp, 4> bulkState(ModelOp model) {
  DenseSet<StringRef> buffers;
  FunctionOp train = model.getFunction(Purpose::Train);
  for (WriteOp write : train.getOps<WriteOp>())
    buffers.insert(write.getParameter());
  for (GradientOp gradient : train.getOps<GradientOp>())
    buffers.erase(gradient.getParameter());
  SmallVector<ParameterOp, 4> state;
  for (ParameterOp parameter : model.getOps<ParameterOp>())
    if (parameter.getRole() == Role::Optimizer
            ? !parameter.getSymName().starts_with(lossScalePrefix)
            : parameter.getRole() == Role::Weight &&
                  isa<FloatType>(parameter.getType().getElementType()) &&
                  !buffers.contains(parameter.getSymName()))
      state.push_back(parameter);
  return state;
}

void sinkUsers(Operation *op, Operation *anchor) {
  llvm::SetVector<Operation *> reached;
  reached.insert(op);
  for (size_t next = 0; next < reached.size(); ++next)
    for (Operation *user : reached[next]->getUsers())
      if (user->isBeforeInBlock(anchor))
        reached.insert(user);
  SmallVector<Operation *> users(reached.getArrayRef().drop_front());
  llvm::sort(users,
             [](Operation *a, Operation *b) { return b->isBeforeInBlock(a); });
  for (Operation *user : users)
    user->moveAfter(anchor);
}

void mergeAllReduces(ArrayRef<AllReduceOp> bucket) {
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
    member->getResult(0).replaceAllUsesWith(result);
    member->erase();
  }
  sinkUsers(merged, merged);
}

void eraseUnused(FunctionOp function) {
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(*function.getBody())))
    if (isOpTriviallyDead(&op))
      op.erase();
}

} // namespace epl
