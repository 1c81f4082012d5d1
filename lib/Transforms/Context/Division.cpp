#include "Division.h"

#include "../Partition/AxisPlan.h"

using namespace mlir;

namespace epl::context {

using nn::FactorKind;

/// 1 for anything but a grouped convolution.
static int64_t convolutionGroups(Operation *op) {
  auto groups = op->getAttrOfType<IntegerAttr>("groups");
  return groups &&
                 isa<nn::ConvOp, nn::ConvInputGradOp, nn::ConvFilterGradOp>(op)
             ? groups.getInt()
             : 1;
}

/// A convolution's groups are then its last factor. No other axis divides them.
static nn::IndexFactors factorsWithGroups(Operation *op) {
  nn::IndexFactors rule = factorsOf(op);
  int64_t givesFilter = isa<nn::ConvFilterGradOp>(op) ? 1 : 0;
  if (int64_t groups = convolutionGroups(op); groups > 1)
    rule.add(FactorKind::Parallel, groups,
             {nn::operandDim(0, 1), nn::operandDim(1, givesFilter),
              nn::resultDim(1 - givesFilter)});
  return rule;
}

std::optional<Division> Division::find(Operation *op, bool isResult,
                                       unsigned number, Split split) {
  nn::IndexFactors rule = factorsWithGroups(op);
  auto factors = isResult ? rule.results[number][split.dim]
                          : rule.operands[number][split.dim];
  for (unsigned factor : factors) {
    if (int64_t size = rule.factors[factor].size; split.groups % size == 0) {
      split.groups /= size;
      continue;
    }
    Division division(op, std::move(rule), factor, split);
    return division.isPossible() ? std::optional(division) : std::nullopt;
  }
  return std::nullopt;
}

std::optional<Division> Division::taking(OpOperand &operand, Split split) {
  return find(operand.getOwner(), /*isResult=*/false,
              operand.getOperandNumber(), split);
}

std::optional<Division> Division::giving(OpResult result, Split split) {
  return find(result.getOwner(), /*isResult=*/true, result.getResultNumber(),
              split);
}

SmallVector<Division, 0> Division::allParallel(Operation *op) {
  int64_t devices = axisSizeAt(op, contextAxis);
  nn::IndexFactors rule = factorsWithGroups(op);
  SmallVector<Division, 0> all;
  for (auto [number, factor] : llvm::enumerate(rule.factors)) {
    Division division(op, rule, number, Split::of(0, factor.size, devices));
    if (factor.kind == FactorKind::Parallel && factor.size >= devices &&
        division.isPossible())
      all.push_back(std::move(division));
  }
  std::ranges::stable_partition(
      all, [&](const Division &each) { return !each.split.isPadded(devices); });
  return all;
}

bool Division::isPossible() const {
  auto [size, kind] = rule.factors[factor];
  if (kind == FactorKind::Whole || kind == FactorKind::Mean ||
      size % (split.groups * split.length) != 0 || op->getNumResults() == 0 ||
      isa<InputOp, ReadOp, GradientOp, nn::AttentionOp, nn::AttentionGradOp>(
          op))
    return false;
  std::optional<Split> result = splitOf(op->getOpResult(0));
  if (!result && nn::elementTypeOf(op->getResult(0)).isInteger(1))
    return false;
  // Another axis's reshard would need fewer groups.
  if (op->hasAttr("groups") && op->hasAttr("axis"))
    return result && rule.results[0][result->dim].back() == factor;
  // Indices do not find their way through padding between groups.
  if (isa<nn::GatherOp, nn::ScatterAddOp>(op)) {
    std::optional<Split> table =
        isa<nn::GatherOp>(op) ? splitOf(op->getOpOperand(0)) : result;
    return !table || table->groups == 1 ||
           table->dim != op->getAttrOfType<IntegerAttr>("axis").getInt() ||
           !split.isPadded(axisSizeAt(op, contextAxis));
  }
  return true;
}

std::optional<Split>
Division::splitOf(const nn::IndexFactors::Tensor &tensor) const {
  for (auto [dim, factors] : llvm::enumerate(tensor)) {
    Split own = split;
    own.dim = static_cast<int64_t>(dim);
    for (unsigned each : factors) {
      if (each == factor)
        return own;
      own.groups *= rule.factors[each].size;
    }
  }
  return std::nullopt;
}

std::optional<Split> Division::splitOf(OpOperand &operand) const {
  return splitOf(rule.operands[operand.getOperandNumber()]);
}

std::optional<Split> Division::splitOf(OpResult result) const {
  return splitOf(rule.results[result.getResultNumber()]);
}

std::optional<Combiner> Division::combiner() const {
  switch (rule.factors[factor].kind) {
  case FactorKind::Parallel:
    return std::nullopt;
  case FactorKind::Max:
    return Combiner::Max;
  case FactorKind::Min:
    return Combiner::Min;
  default:
    return Combiner::Sum;
  }
}

/// Whether an operand's values are checked against a range.
static bool isIndex(OpOperand &operand) {
  Operation *op = operand.getOwner();
  return &operand == &op->getOpOperands().back() &&
         (isa<nn::GatherOp, nn::ScatterAddOp, nn::InRangeOp,
              nn::CrossEntropyOp>(op) ||
          isGrouped(op));
}

/// Only the numbers along the split are made whole.
static Value divideIota(PartBuilder &b, nn::IotaOp iota, Split split) {
  nn::Shape shape(nn::shapeOf(iota)), steps(iota.getSteps());
  int64_t step = std::exchange(steps[split.dim], 0), size = shape[split.dim];
  shape[split.dim] = split.partOf(size);
  Value others = b.create<nn::IotaOp>(iota.getType().clone(shape), steps);
  if (step == 0)
    return others;
  Value along =
      b.create<nn::IotaOp>(iota.getType().clone(size), nn::Shape{step});
  along = b.shard(along, {0, split.groups, split.length, split.run});
  return b.add(others, b.broadcast(along, shape, split.dim));
}

SmallVector<Value> Division::build(ArrayRef<Value> own) const {
  PartBuilder b(op);
  std::optional<Split> to = splitOf(op->getOpResult(0));
  if (auto iota = dyn_cast<nn::IotaOp>(op))
    return {divideIota(b, iota, *to)};

  SmallVector<Value> operands(own);
  for (auto [operand, value] : llvm::zip(op->getOpOperands(), operands)) {
    std::optional<Split> from = splitOf(operand);
    // A gather never reads the padding of its table.
    if (from && (isIndex(operand) || (!to && !isa<nn::GatherOp>(op))))
      value = b.mask({value, *from, nn::shapeOf(operand.get())[from->dim]},
                     reductionOf(combiner().value_or(Combiner::Sum)));
  }
  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  for (auto [whole, part] : llvm::zip(op->getResults(), copy->getResults())) {
    if (std::optional<Split> split = splitOf(whole)) {
      nn::Shape shape(nn::shapeOf(whole));
      shape[split->dim] = split->partOf(shape[split->dim]);
      part.setType(nn::typeOf(whole).clone(shape));
    }
  }

  if (auto starts = op->getAttrOfType<DenseI64ArrayAttr>("starts")) {
    nn::Shape moved(starts.asArrayRef());
    if (op->getAttrOfType<DenseI64ArrayAttr>("steps")[to->dim] == 1)
      moved[to->dim] = to->partOf(moved[to->dim]);
    copy->setAttr("starts", b.getDenseI64ArrayAttr(moved));
  } else if (int64_t groups = convolutionGroups(op);
             groups > 1 && factor + 1 == rule.factors.size()) {
    copy->setAttr("groups", b.getI64IntegerAttr(split.partOf(groups)));
  } else if (auto math = dyn_cast<nn::MathOpInterface>(copy)) {
    std::optional<Split> from =
        own.empty() ? std::nullopt : splitOf(op->getOpOperand(0));
    Split divided = to ? *to : from.value_or(Split());
    Value whole = to ? op->getResult(0) : op->getOperand(0);
    b.setInsertionPoint(copy);
    if (to || from)
      math.adaptToPart(b, {from ? from->dim : -1, to ? to->dim : -1,
                           divided.groups, b.devices,
                           nn::shapeOf(whole)[divided.dim],
                           [&] { return b.rank(); }});
  }
  // Adapting may have put something after it.
  return copy->use_empty() ? copy->getResults()
                           : copy->user_begin()->getResults();
}

} // namespace epl::context
