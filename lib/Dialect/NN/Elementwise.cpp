// Gradients and simplifications of the elementwise operations. Elementwise.td
// has the gradients that are one formula of one operand.

#include "epl/Dialect/NN/MathBuilder.h"

using namespace mlir;

namespace epl::nn {

//===----------------------------------------------------------------------===//
// Gradients
//===----------------------------------------------------------------------===//

Value NegOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  return b.neg(grad);
}

Value AbsOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  Value rising = b.select(b.compare(Predicate::GT, getInput(), 0.0), grad, 0.0);
  Value falling = b.compare(Predicate::LT, getInput(), 0.0);
  return b.select(falling, b.neg(grad), rising);
}

Value QuantizeOp::buildGradient(MathBuilder &, unsigned operand, Value grad) {
  return operand == 0 ? grad : Value();
}

Value AddOp::buildGradient(MathBuilder &, unsigned, Value grad) { return grad; }

Value SubOp::buildGradient(MathBuilder &b, unsigned operand, Value grad) {
  return operand == 0 ? grad : b.neg(grad);
}

Value MulOp::buildGradient(MathBuilder &b, unsigned operand, Value grad) {
  return b.mul(grad, getOperand(1 - operand));
}

Value DivOp::buildGradient(MathBuilder &b, unsigned operand, Value grad) {
  Value scaled = b.div(grad, getRhs());
  return operand == 0 ? scaled : b.neg(b.mul(scaled, getResult()));
}

// The selects give the limits at 0, where the formulas give NaN.
Value PowOp::buildGradient(MathBuilder &b, unsigned operand, Value grad) {
  if (operand == 1) {
    Value slope = b.mul(getResult(), b.log(getLhs()));
    return b.mul(grad,
                 b.select(b.compare(Predicate::EQ, getLhs(), 0.0), 0.0, slope));
  }
  Value lower = b.binary<PowOp>(getLhs(), b.sub(getRhs(), 1.0));
  Value slope = b.mul(getRhs(), lower);
  return b.mul(grad,
               b.select(b.compare(Predicate::EQ, getRhs(), 0.0), 0.0, slope));
}

static Value extremumGradient(MathBuilder &b, Operation *op, unsigned operand,
                              Predicate loses, Value grad) {
  Value own = op->getOperand(operand), other = op->getOperand(1 - operand);
  Value tied = b.compare(Predicate::EQ, own, other);
  Value share = b.select(tied, b.mul(grad, 0.5), grad);
  return b.select(b.compare(loses, own, other), 0.0, share);
}

Value MaxOp::buildGradient(MathBuilder &b, unsigned operand, Value grad) {
  return extremumGradient(b, *this, operand, Predicate::LT, grad);
}

Value MinOp::buildGradient(MathBuilder &b, unsigned operand, Value grad) {
  return extremumGradient(b, *this, operand, Predicate::GT, grad);
}

Value SelectOp::buildGradient(MathBuilder &b, unsigned operand, Value grad) {
  return operand == 1 ? b.select(getMask(), grad, 0.0)
                      : b.select(getMask(), 0.0, grad);
}

Value CastOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  return b.cast(grad, elementTypeOf(getInput()));
}

LogicalResult CastOp::verify() {
  if ((isLowPrecision(getInput()) && !getType().getElementType().isF32()) ||
      (isLowPrecision(getResult()) && !elementTypeOf(getInput()).isF32()))
    return emitOpError("converts 16-bit floats to and from f32 only");
  return success();
}

Value CheckpointOp::buildGradient(MathBuilder &, unsigned, Value grad) {
  return grad;
}
SmallVector<Value> CheckpointOp::decompose(MathBuilder &) {
  return {getInput()};
}

SmallVector<Value> DetachOp::decompose(MathBuilder &) { return {getInput()}; }
KeptUntil DetachOp::getKeptUntil() { return KeptUntil::Layouts; }

//===----------------------------------------------------------------------===//
// Simplifications
//===----------------------------------------------------------------------===//

/// Folds two uniform constants, or an operand that changes nothing.
template <typename Op, typename Arithmetic>
static OpFoldResult foldArithmetic(Op op, double neutral, bool commutes,
                                   Arithmetic compute) {
  std::optional<double> lhs = splatValue(op.getLhs());
  std::optional<double> rhs = splatValue(op.getRhs());
  if (lhs && rhs)
    return DenseElementsAttr::get(
        op.getType(),
        FloatAttr::get(op.getType().getElementType(), compute(*lhs, *rhs)));
  if (rhs == neutral)
    return op.getLhs();
  if (commutes && lhs == neutral)
    return op.getRhs();
  return {};
}

OpFoldResult AddOp::fold(FoldAdaptor) {
  return foldArithmetic(*this, 0, /*commutes=*/true, std::plus());
}
OpFoldResult SubOp::fold(FoldAdaptor) {
  return foldArithmetic(*this, 0, /*commutes=*/false, std::minus());
}
OpFoldResult MulOp::fold(FoldAdaptor) {
  return foldArithmetic(*this, 1, /*commutes=*/true, std::multiplies());
}
OpFoldResult DivOp::fold(FoldAdaptor) {
  return foldArithmetic(*this, 1, /*commutes=*/false, std::divides());
}

OpFoldResult CastOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : OpFoldResult();
}

// A general power is a scalar library call; the usual ones are arithmetic.
LogicalResult PowOp::canonicalize(PowOp op, PatternRewriter &rewriter) {
  std::optional<double> exponent = splatValue(op.getRhs());
  if (!exponent ||
      !llvm::is_contained({0.5, 1.0, 2.0, 3.0, 4.0}, std::abs(*exponent)))
    return failure();
  MathBuilder b(op, &rewriter);
  Value power = std::abs(*exponent) < 1 ? b.sqrt(op.getLhs()) : op.getLhs();
  for (int factors = 1; factors < std::abs(*exponent); ++factors)
    power = b.mul(power, op.getLhs());
  rewriter.replaceOp(op, *exponent < 0 ? b.div(1.0, power) : power);
  return success();
}

} // namespace epl::nn
