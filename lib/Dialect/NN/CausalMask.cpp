// Notices a causal mask that a model has spelled out as a bias. A GPU can skip
// the hidden half of the scores only if it is told.

#include "epl/Dialect/NN/Ops.h"

#include <cmath>

using namespace mlir;

namespace epl::nn {

/// The operand's dimension that a view shows as `dim`, or -1.
static int64_t sourceDim(Operation *op, int64_t dim) {
  if (auto broadcast = dyn_cast_or_null<BroadcastOp>(op)) {
    const int64_t *found = llvm::find(broadcast.getDims(), dim);
    return found == broadcast.getDims().end()
               ? -1
               : found - broadcast.getDims().begin();
  }
  auto reshape = dyn_cast_or_null<ReshapeOp>(op);
  if (!reshape)
    return -1;
  ArrayRef<int64_t> from = shapeOf(reshape.getInput()),
                    tail = shapeOf(reshape).drop_front(dim);
  return from.take_back(tail.size()) == tail
             ? std::ssize(from) - std::ssize(tail)
             : -1;
}

/// Whether each element is its own index along `dim`.
static bool isIndexAlong(Value tensor, int64_t dim) {
  Operation *op = tensor.getDefiningOp();
  if (int64_t source = sourceDim(op, dim); source >= 0)
    return isIndexAlong(op->getOperand(0), source);
  auto iota = dyn_cast_or_null<IotaOp>(op);
  return iota && llvm::all_of(llvm::enumerate(iota.getSteps()), [&](auto step) {
           return step.value() == (std::cmp_equal(step.index(), dim) ? 1 : 0);
         });
}

/// Whether the tensor is false, or minus infinity, wherever the index along
/// `key` exceeds that along `query`.
static bool hidesFuture(Value tensor, int64_t query, int64_t key,
                        int depth = 0) {
  constexpr int maxDepth = 12;
  Operation *op = tensor.getDefiningOp();
  if (!op || depth > maxDepth)
    return false;
  if (sourceDim(op, query) >= 0 && sourceDim(op, key) >= 0)
    return hidesFuture(op->getOperand(0), sourceDim(op, query),
                       sourceDim(op, key), depth + 1);
  auto hides = [&](Value operand) {
    return hidesFuture(operand, query, key, depth + 1);
  };
  if (isa<SelectOp>(op))
    return splatValue(op->getOperand(2)) == -HUGE_VAL &&
           hides(op->getOperand(0));
  if (isa<AndOp>(op))
    return llvm::any_of(op->getOperands(), hides);
  auto compare = dyn_cast<CompareOp>(op);
  if (!compare || !llvm::is_contained({Predicate::LE, Predicate::GE},
                                      compare.getPredicate()))
    return false;
  unsigned lesser = compare.getPredicate() == Predicate::LE ? 0 : 1;
  return isIndexAlong(op->getOperand(lesser), key) &&
         isIndexAlong(op->getOperand(1 - lesser), query);
}

// The bias stays, as it may hide more.
LogicalResult AttentionOp::canonicalize(AttentionOp op,
                                        PatternRewriter &rewriter) {
  if (op.getCausal() || !op.getBias() || !hidesFuture(op.getBias(), 2, 3))
    return failure();
  rewriter.modifyOpInPlace(op, [&] { op.setCausal(true); });
  return success();
}

} // namespace epl::nn
