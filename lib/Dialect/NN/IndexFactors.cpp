#include "epl/Dialect/NN/IndexFactors.h"

#include "epl/Dialect/NN/Ops.h"

using namespace mlir;

namespace epl::nn {

IndexFactors::IndexFactors(Operation *op) : op(op) {
  for (Value operand : op->getOperands())
    operands.emplace_back(rankOf(operand));
  for (Value result : op->getResults())
    results.emplace_back(rankOf(result));
}

IndexFactors IndexFactors::elementwise(Operation *op) {
  IndexFactors rule(op);
  for (int64_t dim = 0; dim < rankOf(op->getResult(0)); ++dim) {
    SmallVector<Site> sites{resultDim(dim)};
    for (OpOperand &operand : op->getOpOperands())
      if (rankOf(operand.get()) > 0)
        sites.push_back(operandDim(operand.getOperandNumber(), dim));
    rule.add(FactorKind::Parallel, sites);
  }
  return rule;
}

IndexFactors IndexFactors::alongAxis(Operation *op, int64_t axis) {
  IndexFactors rule(op);
  int64_t rank = rankOf(op->getOperand(0));
  for (int64_t dim = 0; dim < rank; ++dim) {
    if (dim == axis)
      continue;
    auto dimIn = [&](Value tensor) {
      return rankOf(tensor) < rank && dim > axis ? dim - 1 : dim;
    };
    SmallVector<Site> sites;
    for (auto [index, operand] : llvm::enumerate(op->getOperands()))
      sites.push_back(operandDim(index, dimIn(operand)));
    for (auto [index, result] : llvm::enumerate(op->getResults()))
      sites.push_back(resultDim(dimIn(result), index));
    rule.add(FactorKind::Parallel, sites);
  }
  return rule;
}

void IndexFactors::add(FactorKind kind, int64_t size, ArrayRef<Site> sites) {
  for (Site site : sites) {
    Tensor &tensor =
        site.isResult ? results[site.tensor] : operands[site.tensor];
    tensor[site.dim].push_back(factors.size());
  }
  factors.push_back({size, kind});
}

void IndexFactors::add(FactorKind kind, ArrayRef<Site> sites) {
  Site site = sites.front();
  Value tensor = site.isResult ? Value(op->getResult(site.tensor))
                               : op->getOperand(site.tensor);
  add(kind, shapeOf(tensor)[site.dim], sites);
}

} // namespace epl::nn
