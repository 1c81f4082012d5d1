// The index factors of the epl dialect's operations. With them, one axis is
// partitioned straight through the collectives of the axes before it.

#include "AxisPlan.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace epl {

using nn::FactorKind;
using nn::IndexFactors;

/// The operand and the result, where there is one, agree in every dimension
/// that `resharded` does not list with its groups.
static IndexFactors sameDims(Operation *op,
                             const std::map<int64_t, int64_t> &resharded = {}) {
  IndexFactors rule(op);
  Value tensor = op->getNumResults() ? op->getResult(0) : op->getOperand(0);
  for (int64_t dim = 0; dim < nn::rankOf(tensor); ++dim) {
    SmallVector<IndexFactors::Site, 2> sites;
    if (op->getNumOperands())
      sites.push_back(nn::operandDim(0, dim));
    if (op->getNumResults())
      sites.push_back(nn::resultDim(dim));
    auto groups = resharded.find(dim);
    if (groups == resharded.end()) {
      rule.add(FactorKind::Parallel, sites);
      continue;
    }
    // The groups can be divided further, and so can what a device holds of
    // each.
    int64_t sizes[] = {nn::shapeOf(op->getOperand(0))[dim],
                       nn::shapeOf(tensor)[dim]};
    int64_t run = std::min(sizes[0], sizes[1]) / groups->second;
    rule.add(FactorKind::Parallel, groups->second, sites);
    for (auto [size, site] : llvm::zip(sizes, sites))
      rule.add(FactorKind::Whole, size / run / groups->second, site);
    rule.add(FactorKind::Parallel, run, sites);
  }
  return rule;
}

IndexFactors factorsOf(Operation *op) {
  return llvm::TypeSwitch<Operation *, IndexFactors>(op)
      .Case<nn::GroupedMatmulOp, nn::GroupedOuterOp>([&](auto grouped) {
        // The last factor is the groups, once rows can travel to theirs.
        IndexFactors rule = grouped.getIndexFactors();
        if (op->hasAttr(byExpertAttrName))
          rule.add(FactorKind::Parallel,
                   {isa<nn::GroupedOuterOp>(op) ? nn::resultDim(0)
                                                : nn::operandDim(1, 0)});
        return rule;
      })
      .Case([](nn::MathOpInterface math) { return math.getIndexFactors(); })
      .Case<InputOp, OutputOp, ReadOp, WriteOp, GradientOp, TransferOp,
            AccumulateOp>([](auto typed) { return sameDims(typed); })
      .Case([](AllReduceOp reduce) {
        return reduce.getNumOperands() == 1 ? sameDims(reduce)
                                            : IndexFactors(reduce);
      })
      .Case<ShardOp, AllGatherOp, ReduceScatterOp>([](auto typed) {
        return sameDims(typed, {{typed.getDim(), typed.getGroups()}});
      })
      .Case([](AllToAllOp exchange) {
        return sameDims(exchange,
                        {{exchange.getDim(), exchange.getGroups()},
                         {exchange.getToDim(), exchange.getToGroups()}});
      })
      .Default([](Operation *other) { return IndexFactors(other); });
}

} // namespace epl
