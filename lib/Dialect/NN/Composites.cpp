// GELU, softmax, normalisation and cross-entropy.

#include "Checks.h"
#include "epl/Dialect/NN/MathBuilder.h"

#include <numbers>

using namespace mlir;

namespace epl::nn {

template <typename Op>
static LogicalResult verifyAxis(Op op) {
  return checkAxes(op, "axis", static_cast<int64_t>(op.getAxis()),
                   rankOf(op.getInput()));
}

/// The mean along `axis`, as a sum: these are built after means have gone.
static Value meanAlong(MathBuilder &b, Value input, int64_t axis) {
  return b.div(b.sum(input, axis), static_cast<double>(shapeOf(input)[axis]));
}

//===----------------------------------------------------------------------===//
// GeluOp
//===----------------------------------------------------------------------===//

static constexpr double geluSlope =
    std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
static constexpr double geluCubic = 0.044715;

/// The step from -1 to 1 that gates the input.
static Value geluStep(MathBuilder &b, GeluOp op) {
  Value x = op.getInput();
  if (!op.getApproximate())
    return b.unary<ErfOp>(b.mul(x, 1 / std::numbers::sqrt2));
  Value factor = b.add(b.mul(b.square(x), geluSlope * geluCubic), geluSlope);
  return b.unary<TanhOp>(b.mul(x, factor));
}

SmallVector<Value> GeluOp::decompose(MathBuilder &b) {
  Value gate = b.add(b.mul(geluStep(b, *this), 0.5), 0.5);
  return {b.mul(getInput(), gate)};
}

Value GeluOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  Value x = getInput();
  Value step = geluStep(b, *this);
  Value density;
  if (getApproximate()) {
    Value inner =
        b.add(b.mul(b.square(x), 1.5 * geluSlope * geluCubic), geluSlope / 2);
    density = b.mul(inner, b.sub(1.0, b.square(step)));
  } else {
    density = b.mul(b.exp(b.mul(b.square(x), -0.5)), geluSlope / 2);
  }
  Value gate = b.add(b.mul(step, 0.5), 0.5);
  return b.mul(grad, b.add(gate, b.mul(x, density)));
}

//===----------------------------------------------------------------------===//
// SoftmaxOp and LogSoftmaxOp
//===----------------------------------------------------------------------===//

namespace {
/// The parts of a softmax, shifted so that no exponential overflows.
struct Exponentials {
  Exponentials(MathBuilder &b, Value input, int64_t axis)
      : most(b.reduce(Reduction::Max, input, axis)),
        shifted(b.sub(input, b.broadcastAlong(most, input, axis))),
        terms(b.exp(shifted)), total(b.sum(terms, axis)) {}

  Value most, shifted, terms, total;
};
} // namespace

LogicalResult SoftmaxOp::verify() { return verifyAxis(*this); }
LogicalResult LogSoftmaxOp::verify() { return verifyAxis(*this); }

SmallVector<Value> SoftmaxOp::decompose(MathBuilder &b) {
  int64_t axis = getAxis();
  Exponentials parts(b, getInput(), axis);
  return {b.mul(parts.terms,
                b.broadcastAlong(b.div(1.0, parts.total), getInput(), axis))};
}

SmallVector<Value> LogSoftmaxOp::decompose(MathBuilder &b) {
  int64_t axis = getAxis();
  Exponentials parts(b, getInput(), axis);
  return {b.sub(parts.shifted,
                b.broadcastAlong(b.log(parts.total), getInput(), axis))};
}

Value SoftmaxOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  int64_t axis = getAxis();
  Value overlap = b.sum(b.mul(grad, getResult()), axis);
  return b.mul(getResult(), b.sub(grad, b.broadcastAlong(overlap, grad, axis)));
}

Value LogSoftmaxOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  int64_t axis = getAxis();
  Value total = b.broadcastAlong(b.sum(grad, axis), grad, axis);
  return b.sub(grad, b.mul(b.exp(getResult()), total));
}

//===----------------------------------------------------------------------===//
// NormOp
//===----------------------------------------------------------------------===//

LogicalResult NormOp::verify() {
  if (failed(verifyAxis(*this)))
    return failure();
  if (!getEpsilon().isFinite() || getEpsilon().isNegative())
    return emitOpError("needs an epsilon that is finite and not negative");
  int64_t axis = getAxis();
  return checkShape(*this, "scale", getScale(),
                    withoutAxes(shapeOf(getInput()), axis));
}

SmallVector<Value> NormOp::decompose(MathBuilder &b) {
  int64_t axis = getAxis();
  Value x = getInput();
  if (getKind() == NormKind::Layer)
    x = b.sub(x, b.broadcastAlong(meanAlong(b, x, axis), x, axis));
  Value variance = meanAlong(b, b.square(x), axis);
  Value scale =
      b.div(1.0, b.sqrt(b.add(variance, getEpsilon().convertToDouble())));
  return {b.mul(x, b.broadcastAlong(scale, x, axis)), scale};
}

Value NormOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  int64_t axis = getAxis();
  auto spread = [&](Value row) { return b.broadcastAlong(row, grad, axis); };
  Value overlap = meanAlong(b, b.mul(grad, getResult()), axis);
  Value centred = getKind() == NormKind::Layer
                      ? b.sub(grad, spread(meanAlong(b, grad, axis)))
                      : grad;
  Value rest = b.sub(centred, b.mul(getResult(), spread(overlap)));
  return b.mul(rest, spread(getScale()));
}

//===----------------------------------------------------------------------===//
// CrossEntropyOp
//===----------------------------------------------------------------------===//

LogicalResult CrossEntropyOp::verify() {
  if (rankOf(getInput()) == 0)
    return emitOpError("needs logits with an axis of classes");
  return checkShape(*this, "labels", getLabels(),
                    shapeOf(getInput()).drop_back());
}

SmallVector<Value> CrossEntropyOp::decompose(MathBuilder &b) {
  int64_t axis = rankOf(getLabels());
  Exponentials parts(b, getInput(), axis);
  Value logTotal = b.log(parts.total);
  Value labels = b.create<InRangeOp>(getLabels().getType(), "label",
                                     getLabels(), shapeOf(getInput())[axis]);
  Value picked =
      b.create<GatherOp>(getResult().getType(), getInput(), labels, axis, axis);
  Value loss = b.add(b.sub(parts.most, picked), logTotal);
  return {loss, b.add(parts.most, logTotal)};
}

Value CrossEntropyOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  int64_t axis = rankOf(getLabels());
  auto spread = [&](Value row) {
    return b.broadcastAlong(row, getInput(), axis);
  };
  Value probability = b.exp(b.sub(getInput(), spread(getLse())));
  // Lanes of 32 bits match those of the logits.
  Type index =
      shapeOf(getInput())[axis] <= INT32_MAX ? b.getI32Type() : b.getI64Type();
  Value classes = b.cast(b.indexAlong(shapeOf(getInput()), axis), index);
  Value isLabel =
      b.compare(Predicate::EQ, classes, spread(b.cast(getLabels(), index)));
  Value error = b.select(isLabel, b.sub(probability, 1.0), probability);
  return b.mul(error, spread(grad));
}

} // namespace epl::nn
