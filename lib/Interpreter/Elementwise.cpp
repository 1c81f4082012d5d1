// Operations on each element alone.

#include "Frame.h"

#include <numbers>

using namespace mlir;

namespace epl::interpreter {
namespace {

// Unary operations ignore `b`.
using RealFunction = double (*)(double a, double b);
using IntegerFunction = int64_t (*)(int64_t a, int64_t b);

double geluExact(double a, double /*unused*/) {
  return 0.5 * a * std::erfc(-a / std::numbers::sqrt2);
}

double geluTanh(double a, double /*unused*/) {
  double inner = std::sqrt(2 / std::numbers::pi) * (a + 0.044715 * a * a * a);
  return 0.5 * a * (1 + std::tanh(inner));
}

int64_t negate(int64_t a) { return wrappingMul(a, -1); }

int64_t divide(int64_t a, int64_t b) {
  if (b == 0)
    return 0;
  return b == -1 ? negate(a) : a / b;
}

#define CASE(Op, expression)                                                   \
  if (isa<nn::Op>(op))                                                         \
  return [](Element a, [[maybe_unused]] Element b) -> Element {                \
    return expression;                                                         \
  }

RealFunction realFunction(Operation *op) {
  using Element = double;
  CASE(NegOp, -a);
  CASE(AbsOp, std::abs(a));
  CASE(ReluOp, maximum(a, 0.0));
  CASE(TanhOp, std::tanh(a));
  CASE(SigmoidOp, 1 / (1 + std::exp(-a)));
  CASE(ErfOp, std::erf(a));
  CASE(SinOp, std::sin(a));
  CASE(CosOp, std::cos(a));
  CASE(AtanOp, std::atan(a));
  CASE(ExpOp, std::exp(a));
  CASE(Expm1Op, std::expm1(a));
  CASE(LogOp, std::log(a));
  CASE(Log1pOp, std::log1p(a));
  CASE(SqrtOp, std::sqrt(a));
  CASE(FloorOp, std::floor(a));
  CASE(RoundOp, std::nearbyint(a));
  CASE(DetachOp, a);
  CASE(CheckpointOp, a);
  CASE(AddOp, a + b);
  CASE(SubOp, a - b);
  CASE(MulOp, a * b);
  CASE(DivOp, a / b);
  CASE(PowOp, std::pow(a, b));
  CASE(MaxOp, maximum(a, b));
  CASE(MinOp, minimum(a, b));
  if (auto gelu = dyn_cast<nn::GeluOp>(op))
    return gelu.getApproximate() ? geluTanh : geluExact;
  return nullptr;
}

IntegerFunction integerFunction(Operation *op) {
  using Element = int64_t;
  CASE(NegOp, negate(a));
  CASE(AbsOp, a < 0 ? negate(a) : a);
  CASE(NotOp, ~a);
  CASE(AddOp, wrappingAdd(a, b));
  CASE(SubOp, wrappingAdd(a, negate(b)));
  CASE(MulOp, wrappingMul(a, b));
  CASE(DivOp, divide(a, b));
  CASE(MaxOp, std::max(a, b));
  CASE(MinOp, std::min(a, b));
  CASE(AndOp, a & b);
  CASE(OrOp, a | b);
  CASE(XorOp, a ^ b);
  return nullptr;
}

#undef CASE

bool runArithmetic(Operation *op, Frame &frame) {
  RealFunction onReals = realFunction(op);
  IntegerFunction onIntegers = integerFunction(op);
  if (!onReals && !onIntegers)
    return false;
  const Tensor &a = frame[op->getOperands().front()];
  const Tensor &b = frame[op->getOperands().back()];
  Tensor &result = frame.define(op->getResult(0));
  if (onReals)
    std::ranges::transform(a.reals, b.reals, result.reals.begin(), onReals);
  if (onIntegers)
    std::ranges::transform(a.integers, b.integers, result.integers.begin(),
                           onIntegers);
  return true;
}

template <typename T>
bool holds(nn::Predicate predicate, T a, T b) {
  switch (predicate) {
  case nn::Predicate::EQ:
    return a == b;
  case nn::Predicate::NE:
    return a != b;
  case nn::Predicate::LT:
    return a < b;
  case nn::Predicate::LE:
    return a <= b;
  case nn::Predicate::GT:
    return a > b;
  case nn::Predicate::GE:
    return a >= b;
  }
  llvm_unreachable("unknown predicate");
}

void run(nn::CompareOp op, Frame &frame) {
  const Tensor &a = frame[op.getLhs()];
  const Tensor &b = frame[op.getRhs()];
  Tensor &result = frame.define(op);
  nn::Predicate predicate = op.getPredicate();
  for (int64_t i = 0; i < result.size(); ++i)
    result.integers[i] = a.isReal()
                             ? holds(predicate, a.reals[i], b.reals[i])
                             : holds(predicate, a.integers[i], b.integers[i]);
}

void run(nn::SelectOp op, Frame &frame) {
  const Tensor &mask = frame[op.getMask()];
  const Tensor &onTrue = frame[op.getOnTrue()];
  const Tensor &onFalse = frame[op.getOnFalse()];
  Tensor &result = frame.define(op);
  for (int64_t i = 0; i < result.size(); ++i) {
    const Tensor &chosen = mask.integers[i] != 0 ? onTrue : onFalse;
    if (result.isReal())
      result.reals[i] = chosen.reals[i];
    else
      result.integers[i] = chosen.integers[i];
  }
}

int64_t saturate(double value, unsigned width) {
  double limit = std::ldexp(1.0, static_cast<int>(width) - 1);
  if (std::isnan(value))
    return 0;
  if (value >= limit)
    return llvm::maxIntN(width);
  return value <= -limit ? llvm::minIntN(width) : static_cast<int64_t>(value);
}

void run(nn::CastOp op, Frame &frame) {
  const Tensor &input = frame[op.getInput()];
  Tensor &result = frame.define(op);
  unsigned width = result.type.getElementTypeBitWidth();
  for (int64_t i = 0; i < result.size(); ++i) {
    double real = input.isReal() ? input.reals[i]
                                 : static_cast<double>(input.integers[i]);
    if (result.isReal())
      result.reals[i] = real;
    else if (width == 1)
      result.integers[i] = real != 0 ? 1 : 0;
    else
      result.integers[i] =
          input.isReal() ? saturate(real, width) : input.integers[i];
  }
}

void run(nn::QuantizeOp op, Frame &frame) {
  const llvm::fltSemantics &format =
      cast<FloatType>(op.getFormat()).getFloatSemantics();
  double largest = APFloat::getLargest(format).convertToDouble();
  const Tensor &input = frame[op.getInput()];
  const Tensor &scales = frame[op.getScale()];
  auto quantize = [&](double value, double scale) {
    if (scale == 0)
      return value;
    APFloat number(std::clamp(value / scale, -largest, largest));
    bool isInexact = false;
    number.convert(format, APFloat::rmNearestTiesToEven, &isInexact);
    return number.convertToDouble() * scale;
  };
  std::ranges::transform(input.reals, scales.reals,
                         frame.define(op).reals.begin(), quantize);
}

} // namespace

bool runElementwise(Operation *op, Frame &frame) {
  return runArithmetic(op, frame) ||
         dispatch<nn::CompareOp, nn::SelectOp, nn::CastOp, nn::QuantizeOp>(
             op, [&](auto typed) { run(typed, frame); });
}

} // namespace epl::interpreter
