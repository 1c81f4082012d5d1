// Brings attention's operands to the form of its library calls.
//
// Models repeat grouped keys and values for each head of the query, and their
// gradients are then summed over the repeats. Layouts need that form, since a
// split may be finer than the key's heads. On one device's shapes, the repeat
// and the sum can go.

#include "Patterns.h"
#include "epl/Codegen/Passes.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_PREPAREATTENTION
#include "epl/Codegen/Passes.h.inc"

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
  Value narrow = codegen::widenedFrom(total);
  for (Operation *user : total.getUsers())
    if (narrow && codegen::isRounding(user) &&
        user->getResult(0).getType() == narrow.getType())
      user->getResult(0).replaceAllUsesWith(narrow);
}

template <typename Op>
void groupKeys(Op op) {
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

template <typename Op>
void prepare(FunctionOp function) {
  for (Op op : llvm::to_vector(function.getOps<Op>())) {
    groupKeys(op);
    if (!op.getKeySegments())
      continue;
    nn::MathBuilder b(op);
    for (OpOperand &segments : op->getOpOperands().take_back(2))
      segments.set(b.cast(segments.get(), b.getI64Type()));
  }
}

struct PrepareAttention : impl::PrepareAttentionBase<PrepareAttention> {
  void runOnOperation() override {
    getOperation().walk([](FunctionOp function) {
      if (function.getOps<nn::AttentionOp>().empty() &&
          function.getOps<nn::AttentionGradOp>().empty())
        return;
      prepare<nn::AttentionOp>(function);
      prepare<nn::AttentionGradOp>(function);
      eraseUnused(function);
    });
  }
};

} // namespace
} // namespace epl
