#include "epl/Transforms/GroupedKeys.h"

#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"

using namespace mlir;

namespace epl {
namespace {

/// How a tensor [B, H, S, D] is made by a broadcast, or goes into a sum.
struct Repeat {
  /// How many neighbouring heads are equal, or are summed.
  int64_t group = 1;
  Operation *end = nullptr;
  /// The shape at `end`, with 1 for the dimensions of the group.
  nn::Shape shape;
  /// What lies between, in the order of the dataflow.
  SmallVector<Operation *> steps;
};

/// Finds the group among the `repeated` dimensions of `wide`, which has the
/// elements of `heads` in another shape.
void findGroup(Repeat &repeat, Value heads, Value wide,
               ArrayRef<int64_t> repeated) {
  ArrayRef<int64_t> shape = nn::shapeOf(heads);
  repeat.shape = nn::Shape(nn::shapeOf(wide));
  int64_t dim = nn::rankOf(wide) - 1, inner = 1;
  for (; inner < shape[2] * shape[3]; --dim)
    inner *= repeat.shape[dim];
  if (inner != shape[2] * shape[3])
    return;
  for (; dim >= 0; --dim) {
    int64_t &size = repeat.shape[dim];
    if (size > 1 && (!llvm::is_contained(repeated, dim) ||
                     shape[1] % (repeat.group * size) != 0))
      return;
    repeat.group *= std::exchange(size, 1);
  }
}

bool keepsOrder(Operation *op) {
  return isa_and_present<nn::ReshapeOp, nn::CastOp, OptimizationBarrierOp>(op);
}

Repeat repeatBehind(Value heads) {
  Repeat repeat;
  repeat.end = heads.getDefiningOp();
  for (; keepsOrder(repeat.end);
       repeat.end = repeat.end->getOperand(0).getDefiningOp())
    repeat.steps.insert(repeat.steps.begin(), repeat.end);
  if (auto broadcast = dyn_cast_if_present<nn::BroadcastOp>(repeat.end))
    findGroup(repeat, heads, broadcast,
              nn::otherDims(nn::rankOf(broadcast), broadcast.getDims()));
  return repeat;
}

Repeat sumAfter(Value heads) {
  Repeat repeat;
  for (Value value = heads; value.hasOneUse();
       value = repeat.end->getResult(0)) {
    repeat.end = *value.user_begin();
    if (auto sum = dyn_cast<nn::ReduceOp>(repeat.end);
        sum && sum.getKind() == nn::Reduction::Sum)
      findGroup(repeat, heads, value, sum.getAxes());
    if (!keepsOrder(repeat.end))
      break;
    repeat.steps.push_back(repeat.end);
  }
  return repeat;
}

/// Takes the steps again on fewer elements. Reshapes are the caller's.
Value retrace(nn::MathBuilder &b, Value value, ArrayRef<Operation *> steps) {
  for (Operation *step : steps) {
    if (isa<nn::ReshapeOp>(step))
      continue;
    Operation *copy = b.clone(*step);
    copy->setOperand(0, value);
    Value result = copy->getResult(0);
    result.setType(nn::typeOf(value).clone(nn::elementTypeOf(result)));
    value = result;
  }
  return value;
}

RankedTensorType groupedType(Value heads, int64_t group) {
  nn::Shape shape(nn::shapeOf(heads));
  shape[1] /= group;
  return nn::typeOf(heads).clone(shape);
}

void dropRepeat(OpOperand &operand, const Repeat &repeat) {
  nn::MathBuilder b(operand.getOwner());
  auto broadcast = cast<nn::BroadcastOp>(repeat.end);
  Value once =
      b.broadcast(broadcast.getInput(), repeat.shape, broadcast.getDims());
  once = b.reshape(once, groupedType(operand.get(), repeat.group).getShape());
  operand.set(retrace(b, once, repeat.steps));
}

void dropSum(Value grad, const Repeat &repeat) {
  auto sum = cast<nn::ReduceOp>(repeat.end);
  nn::MathBuilder b(sum);
  Value total = b.reshape(retrace(b, grad, repeat.steps), repeat.shape);
  total = nn::countOf(total) == nn::countOf(sum)
              ? b.reshape(total, nn::shapeOf(sum))
              : b.sum(total, sum.getAxes());
  sum.replaceAllUsesWith(total);
  // The gradient was widened for the sum alone.
  auto widened = total.getDefiningOp<nn::CastOp>();
  for (Operation *user : total.getUsers())
    if (widened && isa<nn::CastOp>(user) &&
        user->getResult(0).getType() == widened.getInput().getType())
      user->getResult(0).replaceAllUsesWith(widened.getInput());
}

template <typename Op>
void groupKeysOf(Op op) {
  Repeat keys = repeatBehind(op.getKey()), values = repeatBehind(op.getValue());
  if (keys.group == 1 || keys.group != values.group)
    return;
  if constexpr (std::is_same_v<Op, nn::AttentionGradOp>) {
    SmallVector<std::pair<Value, Repeat>, 2> grads;
    for (Value grad : op->getResults().drop_front()) {
      grads.emplace_back(grad, sumAfter(grad));
      if (!grad.use_empty() && grads.back().second.group != keys.group)
        return;
    }
    for (auto &[grad, sum] : grads) {
      grad.setType(groupedType(grad, keys.group));
      if (!grad.use_empty())
        dropSum(grad, sum);
    }
  }
  dropRepeat(op.getKeyMutable(), keys);
  dropRepeat(op.getValueMutable(), values);
}

} // namespace

void groupKeys(FunctionOp function) {
  for (Operation *op : opsOf(function))
    if (auto attention = dyn_cast<nn::AttentionOp>(op))
      groupKeysOf(attention);
    else if (auto gradient = dyn_cast<nn::AttentionGradOp>(op))
      groupKeysOf(gradient);
  eraseUnused(function);
}

} // namespace epl
