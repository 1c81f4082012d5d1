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

LogicalResult IotaOp::verify() {
  return checkList(*this, "steps", getSteps(), getType().getRank(),
                   -(int64_t{1} << 48));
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
