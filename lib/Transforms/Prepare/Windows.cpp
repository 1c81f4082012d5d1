#include "Windows.h"

#include "../Marks.h"

using namespace mlir;

namespace epl {

bool canShrink(Operation *op) {
  return (op->hasTrait<nn::PerElement>() ||
          isa<nn::ContractOp, nn::NormOp, nn::SoftmaxOp, nn::LogSoftmaxOp,
              nn::ReduceOp, nn::BroadcastOp, nn::ReshapeOp, nn::TransposeOp>(
              op)) &&
         !op->hasAttr(hookAttrName) &&
         llvm::all_of(op->getResults().drop_front(),
                      std::mem_fn(&Value::use_empty));
}

/// For each tensor, the dimension that is exactly this factor, or -1 if it has
/// none. Fails if the factor is only a part of a dimension.
static FailureOr<nn::Shape> dimsOf(ArrayRef<nn::IndexFactors::Tensor> tensors,
                                   unsigned factor) {
  nn::Shape dims(tensors.size(), -1);
  for (auto [found, tensor] : llvm::zip(dims, tensors))
    for (auto [dim, factors] : llvm::enumerate(tensor)) {
      if (!llvm::is_contained(factors, factor))
        continue;
      if (factors.size() > 1)
        return failure();
      found = static_cast<int64_t>(dim);
    }
  return dims;
}

std::optional<FollowingDims> dimsFollowing(Operation *op, int64_t dim) {
  nn::IndexFactors rule = cast<nn::MathOpInterface>(op).getIndexFactors();
  ArrayRef<unsigned> factors = rule.results[0][dim];
  if (factors.size() != 1 ||
      rule.factors[factors[0]].kind != nn::FactorKind::Parallel)
    return std::nullopt;
  FailureOr<nn::Shape> operands = dimsOf(rule.operands, factors[0]);
  FailureOr<nn::Shape> results = dimsOf(rule.results, factors[0]);
  if (failed(operands) || failed(results))
    return std::nullopt;
  return FollowingDims{*operands, *results};
}

nn::Shape withEntry(ArrayRef<int64_t> list, int64_t dim, int64_t entry) {
  nn::Shape changed(list);
  changed[dim] = entry;
  return changed;
}

static RankedTensorType resized(Value tensor, int64_t dim, int64_t size) {
  return nn::typeOf(tensor).clone(withEntry(nn::shapeOf(tensor), dim, size));
}

void shrinkResults(Operation *op, const FollowingDims &dims, int64_t size) {
  for (auto [result, dim] : llvm::zip(op->getResults(), dims.results))
    if (dim >= 0)
      result.setType(resized(result, dim, size));
}

nn::SliceOp takeWindow(nn::MathBuilder &b, Value tensor, int64_t dim,
                       Window window) {
  int64_t rank = nn::rankOf(tensor);
  return b.create<nn::SliceOp>(resized(tensor, dim, window.size), tensor,
                               withEntry(nn::Shape(rank, 0), dim, window.start),
                               withEntry(nn::Shape(rank, 1), dim, window.step));
}

} // namespace epl
