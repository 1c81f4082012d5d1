// Sums over the sequence are resolved late. A gradient's then joins the sum
// over the batch, as one all-reduce over all replicas.

#include "SequenceDivider.h"

#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl::context {

static std::optional<Combiner> combinerOf(Operation *op) {
  if (auto sum = dyn_cast<AllReduceOp>(op); sum && sum.getNumOperands() == 1)
    return sum.getCombiner();
  if (auto sum = dyn_cast<AccumulateOp>(op))
    return sum.getCombiner();
  return isa<ReduceScatterOp>(op) ? std::optional(Combiner::Sum) : std::nullopt;
}

/// The expert axis will change such a sum, and so needs it to itself.
static bool isOfExperts(Value term) {
  Operation *op = term.getDefiningOp();
  while (combinerOf(op))
    op = op->getOperand(0).getDefiningOp();
  return isa<nn::GroupedOuterOp>(op) && axisSizeAt(op, expertAxis) > 1;
}

bool SequenceDivider::passTerms(Operation *op) {
  SmallVector<unsigned> partial;
  int64_t bytes = 0;
  bool mayWait = true;
  for (auto [number, operand] : llvm::enumerate(op->getOperands())) {
    auto term = terms.find(operand);
    if (term == terms.end()) {
      mayWait &= !splits.contains(operand);
      continue;
    }
    partial.push_back(number);
    bytes += nn::bytesOf(operand);
    mayWait &= term->second.combiner == Combiner::Sum && operand.hasOneUse() &&
               !isOfExperts(operand);
  }
  if (partial.empty())
    return false;
  Combiner combiner = terms.at(op->getOperand(partial.front())).combiner;
  auto math = dyn_cast<nn::MathOpInterface>(op);
  bool isLinear =
      math ? math.isLinearIn(partial) && !isHeavy(op) : isa<TransferOp>(op);
  bool waits = mayWait && isLinear && bytes >= nn::bytesOf(op->getResult(0));
  if (combinerOf(op) != combiner && !waits)
    return false;

  Operation *copy = PartBuilder(op).clone(*op);
  for (unsigned number : partial)
    copy->setOperand(number, terms.at(op->getOperand(number)).value);
  if (auto sum = dyn_cast<AllReduceOp>(copy);
      sum && sum.getAxis() == contextDataAxis) {
    sum.setAxis(dataAxis);
    op->replaceAllUsesWith(sum);
  } else {
    terms[op->getResult(0)] = {copy->getResult(0), combiner};
  }
  return true;
}

Value SequenceDivider::resolve(const Term &term) {
  bool isOneGroup = countBatchShards(function.getParentOp()) == 1;
  return PartBuilder(term.value)
      .create<AllReduceOp>(term.value.getType(), term.combiner,
                           isOneGroup ? dataAxis : contextAxis, term.value)
      .getResult(0);
}

/// A gradient that a group has whole, as a classifier's after pooling, comes
/// from its first device. So all gradients share the buckets and ZeRO's shards.
void SequenceDivider::widenSum(AllReduceOp sum) {
  if (sum.getAxis() != contextDataAxis || sum.getCombiner() != Combiner::Sum ||
      !sum->hasOneUse() || !isa<GradientOp>(*sum->user_begin()))
    return;
  PartBuilder b(sum.getOperation());
  Value isFirst = b.compare(nn::Predicate::EQ, b.rank(), 0.0);
  sum.setOperand(0, b.select(isFirst, sum.getOperand(0), 0.0));
  sum.setAxis(dataAxis);
  repeatable.erase(sum);
}

} // namespace epl::context
