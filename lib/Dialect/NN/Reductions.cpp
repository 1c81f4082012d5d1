// Reduce, argmax, argsort and scan.

#include "Checks.h"
#include "epl/Dialect/NN/MathBuilder.h"

using namespace mlir;

namespace epl::nn {

static LogicalResult verifyReduction(Operation *op, ArrayRef<int64_t> axes) {
  Value input = op->getOperand(0);
  if (failed(checkAxes(op, "axis", axes, rankOf(input))))
    return failure();
  return checkShape(op, "result", op->getResult(0),
                    withoutAxes(shapeOf(input), axes));
}

//===----------------------------------------------------------------------===//
// ReduceOp
//===----------------------------------------------------------------------===//

LogicalResult ReduceOp::verify() {
  if (getKind() == Reduction::Mean && !isFloat(getInput()))
    return emitOpError("takes the mean of floats only; cast the input first");
  return verifyReduction(*this, getAxes());
}

static FactorKind factorKind(Reduction kind) {
  switch (kind) {
  case Reduction::Sum:
    return FactorKind::Sum;
  case Reduction::Mean:
    return FactorKind::Mean;
  case Reduction::Max:
    return FactorKind::Max;
  case Reduction::Min:
    return FactorKind::Min;
  }
  llvm_unreachable("unknown reduction");
}

IndexFactors ReduceOp::getIndexFactors() {
  IndexFactors rule(*this);
  Shape kept = otherDims(rankOf(getInput()), getAxes());
  for (auto [to, from] : llvm::enumerate(kept))
    rule.add(FactorKind::Parallel, {operandDim(0, from), resultDim(to)});
  for (int64_t axis : getAxes())
    rule.add(factorKind(getKind()), {operandDim(0, axis)});
  return rule;
}

static double termCount(ReduceOp op) {
  int64_t count = countOf(op.getInput()) / countOf(op.getResult());
  return static_cast<double>(count);
}

Value ReduceOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  auto spread = [&](Value reduced) {
    return b.broadcastAlong(reduced, getInput(), getAxes());
  };
  if (getKind() == Reduction::Sum)
    return spread(grad);
  if (getKind() == Reduction::Mean)
    return spread(b.div(grad, termCount(*this)));
  Value wins = b.compare(Predicate::EQ, getInput(), spread(getResult()));
  Value ties = b.sum(b.cast(wins, elementTypeOf(grad)), getAxes());
  return b.select(wins, spread(b.div(grad, ties)), 0.0);
}

// A mean must divide by the global count, which a local shape no longer shows.
KeptUntil ReduceOp::getKeptUntil() {
  return getKind() == Reduction::Mean ? KeptUntil::Layouts : KeptUntil::End;
}

SmallVector<Value> ReduceOp::decompose(MathBuilder &b) {
  return {b.div(b.sum(getInput(), getAxes()), termCount(*this))};
}

OpFoldResult ReduceOp::fold(FoldAdaptor) {
  return getAxes().empty() ? getInput() : OpFoldResult();
}

//===----------------------------------------------------------------------===//
// ArgMaxOp
//===----------------------------------------------------------------------===//

LogicalResult ArgMaxOp::verify() {
  return verifyReduction(*this, static_cast<int64_t>(getAxis()));
}

IndexFactors ArgMaxOp::getIndexFactors() {
  return IndexFactors::alongAxis(*this, getAxis());
}

SmallVector<Value> ArgMaxOp::decompose(MathBuilder &b) {
  Value input = getInput();
  int64_t axis = getAxis();
  Value most =
      b.broadcastAlong(b.reduce(Reduction::Max, input, axis), input, axis);
  Value equal = b.compare(Predicate::EQ, input, most);
  Value wins = b.binary<OrOp>(equal, b.compare(Predicate::NE, input, input));
  Value index = b.indexAlong(shapeOf(input), axis);
  Value candidates = b.select(wins, index, b.identity(index, Reduction::Min));
  return {b.reduce(Reduction::Min, candidates, axis)};
}

//===----------------------------------------------------------------------===//
// ArgSortOp
//===----------------------------------------------------------------------===//

LogicalResult ArgSortOp::verify() {
  if (rankOf(getInput()) == 0)
    return emitOpError("needs an axis to sort along");
  return success();
}

//===----------------------------------------------------------------------===//
// ScanOp
//===----------------------------------------------------------------------===//

LogicalResult ScanOp::verify() {
  return checkAxes(*this, "axis", static_cast<int64_t>(getAxis()),
                   getType().getRank());
}

IndexFactors ScanOp::getIndexFactors() {
  return IndexFactors::alongAxis(*this, getAxis());
}

Value ScanOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  return b.create<ScanOp>(getType(), grad, getAxis(), !getReverse());
}

} // namespace epl::nn
