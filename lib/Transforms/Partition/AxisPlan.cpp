#include "AxisPlan.h"

using namespace mlir;

namespace epl {

using nn::FactorKind;
using nn::IndexFactors;

/// Where a division splits a tensor; nowhere if it lacks the factor.
static Placement splitOf(const IndexFactors &rule,
                         const IndexFactors::Tensor &tensor,
                         AxisPlan::Division division) {
  for (auto [dim, factors] : llvm::enumerate(tensor)) {
    int64_t groups = division.groups;
    for (unsigned factor : factors) {
      if (factor == division.factor)
        return Placement::split(dim, groups);
      groups *= rule.factors[factor].size;
    }
  }
  return {};
}

static Placement resultOf(const IndexFactors &rule, unsigned result,
                          AxisPlan::Division division) {
  switch (division.kind) {
  case FactorKind::Parallel:
    return splitOf(rule, rule.results[result], division);
  case FactorKind::Max:
    return Placement::partial(Combiner::Max);
  case FactorKind::Min:
    return Placement::partial(Combiner::Min);
  default:
    return Placement::partial(Combiner::Sum);
  }
}

AxisPlan::AxisPlan(FunctionOp function, int64_t devices, bool dividesMeans)
    : devices(devices), dividesMeans(dividesMeans) {
  if (devices == 1)
    return;
  for (Operation &op : function.getOps()) {
    if (auto input = dyn_cast<InputOp>(op))
      placements[input] = Placement::split(0);
    else if (auto math = dyn_cast<nn::MathOpInterface>(op))
      followOperands(math);
    else if (isa<OutputOp>(op) && nn::rankOf(op.getOperand(0)) > 0)
      needs[&op.getOpOperand(0)] = Placement::split(0);
  }
  for (Operation &op : llvm::reverse(*function.getBody()))
    if (auto math = dyn_cast<nn::MathOpInterface>(op))
      followUsers(math);
}

std::optional<AxisPlan::Division> AxisPlan::divisionOf(Operation *op) const {
  auto found = divisions.find(op);
  return found == divisions.end() ? std::nullopt : std::optional(found->second);
}

std::optional<AxisPlan::Division>
AxisPlan::divisionFor(const IndexFactors &rule,
                      const IndexFactors::Tensor &tensor,
                      Placement split) const {
  if (!split.isSplit())
    return std::nullopt;
  int64_t groups = split.groups;
  for (unsigned factor : tensor[split.dim]) {
    auto [size, kind] = rule.factors[factor];
    if (size % (groups * devices) == 0) {
      if (kind == FactorKind::Whole ||
          (kind == FactorKind::Mean && !dividesMeans))
        break;
      return Division{factor, groups, kind};
    }
    if (groups % size != 0)
      break;
    groups /= size;
  }
  return std::nullopt;
}

int64_t AxisPlan::bytesMoved(Operation *op, const IndexFactors &rule,
                             Division division) const {
  int64_t bytes = 0;
  for (auto [operand, tensor] : llvm::zip(op->getOperands(), rule.operands)) {
    Placement has = placementOf(operand);
    if (has.isSplit() && has != splitOf(rule, tensor, division))
      bytes += nn::bytesOf(operand);
  }
  if (division.kind != FactorKind::Parallel)
    bytes += 2 * nn::bytesOf(op->getResult(0));
  return bytes;
}

void AxisPlan::divide(Operation *op, const IndexFactors &rule,
                      Division division) {
  divisions[op] = division;
  for (auto [operand, tensor] : llvm::zip(op->getOpOperands(), rule.operands))
    needs[&operand] = splitOf(rule, tensor, division);
  for (OpResult result : op->getResults())
    placements[result] = resultOf(rule, result.getResultNumber(), division);
}

void AxisPlan::followOperands(nn::MathOpInterface op) {
  IndexFactors rule = op.getIndexFactors();
  std::optional<Division> best;
  for (auto [operand, tensor] : llvm::zip(op->getOperands(), rule.operands)) {
    std::optional<Division> own =
        divisionFor(rule, tensor, placementOf(operand));
    if (own &&
        (!best || bytesMoved(op, rule, *own) < bytesMoved(op, rule, *best)))
      best = own;
  }
  if (best)
    divide(op, rule, *best);
  else
    passPartialSums(op);
}

// Only where that makes the all-reduce no larger and does not repeat it.
void AxisPlan::passPartialSums(nn::MathOpInterface op) {
  Placement partial = Placement::partial(Combiner::Sum);
  SmallVector<unsigned> operands;
  int64_t bytes = 0;
  for (auto [index, operand] : llvm::enumerate(op->getOperands())) {
    if (placementOf(operand) != partial)
      continue;
    if (!operand.hasOneUse())
      return;
    operands.push_back(index);
    bytes += nn::bytesOf(operand);
  }
  if (bytes < nn::bytesOf(op->getResult(0)) || !op.isLinearIn(operands))
    return;
  for (unsigned index : operands)
    needs[&op->getOpOperand(index)] = partial;
  placements[op->getResult(0)] = partial;
}

// Work on replicated values, such as a broadcast of the loss's gradient,
// shrinks to the part that its users take. That never adds communication.
void AxisPlan::followUsers(nn::MathOpInterface op) {
  if (divisions.contains(op) || op->getNumResults() != 1 || op->use_empty())
    return;
  Value result = op->getResult(0);
  Placement wanted = neededBy(*result.use_begin());
  if (!wanted.isSplit() || !placementOf(result).isReplicated() ||
      llvm::any_of(result.getUses(),
                   [&](OpOperand &use) { return neededBy(use) != wanted; }))
    return;
  IndexFactors rule = op.getIndexFactors();
  if (auto division = divisionFor(rule, rule.results[0], wanted))
    divide(op, rule, *division);
}

} // namespace epl
