// Constants, positions and random numbers.

#include "Checks.h"
#include "epl/Dialect/NN/MathBuilder.h"

#include <numbers>

using namespace mlir;

namespace epl::nn {

LogicalResult ConstantOp::verify() {
  if (!isa<DenseElementsAttr>(getValue()))
    return emitOpError("needs a dense<...> literal");
  return success();
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

void ConstantOp::adaptToPart(MathBuilder &, const Part &) {
  setValueAttr(cast<DenseElementsAttr>(getValue()).resizeSplat(getType()));
}

LogicalResult IotaOp::verify() {
  return checkList(*this, "steps", getSteps(), getType().getRank(),
                   -(int64_t{1} << 48));
}

// Adds what the device's elements have been moved down by.
void IotaOp::adaptToPart(MathBuilder &b, const Part &part) {
  int64_t dim = part.resultDim, step = getSteps()[dim];
  if (step == 0)
    return;
  b.setInsertionPointAfter(*this);
  int64_t size = getType().getDimSize(dim), run = size / part.groups;
  Value runsSkipped = part.rank();
  if (part.groups > 1) {
    Value group = b.div(b.indexAlong(size, 0), static_cast<double>(run));
    runsSkipped =
        b.add(b.mul(group, static_cast<double>(part.devices - 1)), runsSkipped);
  }
  Value shift = b.cast(b.mul(runsSkipped, static_cast<double>(run * step)),
                       getType().getElementType());
  if (part.groups > 1)
    shift = b.broadcast(shift, getType().getShape(), dim);
  Value moved = b.add(getResult(), shift);
  getResult().replaceAllUsesExcept(moved, moved.getDefiningOp());
}

KeptUntil RandomOp::getKeptUntil() {
  return getDistribution() == Distribution::Uniform ? KeptUntil::End
                                                    : KeptUntil::Fusion;
}

// The Box-Muller transform.
SmallVector<Value> RandomOp::decompose(MathBuilder &b) {
  auto uniformAt = [&](Value positions) -> Value {
    return b.create<RandomOp>(getType(), Distribution::Uniform, getKey(),
                              positions);
  };
  Value even = b.mul(getPositions(), 2.0);
  Value radius = b.sqrt(b.mul(b.log(b.sub(1.0, uniformAt(even))), -2.0));
  Value angle = b.mul(uniformAt(b.add(even, 1.0)), 2 * std::numbers::pi);
  return {b.mul(radius, b.unary<CosOp>(angle))};
}

LogicalResult DropoutOp::verify() { return checkRate(*this, getRate()); }

KeptUntil DropoutOp::getKeptUntil() { return KeptUntil::Differentiation; }

static Value drop(MathBuilder &b, DropoutOp op, Value tensor) {
  Value key = b.create<KeyOp>(RankedTensorType::get({}, b.getI64Type()),
                              op.getStream());
  return b.dropout(tensor, op.getRate().convertToDouble(), key,
                   b.positions(shapeOf(tensor)));
}

SmallVector<Value> DropoutOp::decompose(MathBuilder &b) {
  return {drop(b, *this, getInput())};
}

Value DropoutOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  return drop(b, *this, grad);
}

} // namespace epl::nn
