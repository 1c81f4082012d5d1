// Products in which each row belongs to a group with a matrix of its own. Until
// they are sorted, the rows have no order, and can be divided like any batch.

#include "Checks.h"
#include "epl/Dialect/NN/MathBuilder.h"

using namespace mlir;

namespace epl::nn {

template <typename Op>
static LogicalResult checkGroups(Op op, Value matrices, Value otherRows) {
  if (rankOf(op.getLhs()) != 2 || rankOf(otherRows) != 2 ||
      rankOf(matrices) != 3)
    return op.emitOpError("needs rows of rank 2 and matrices of rank 3");
  return checkShape(op, "groups", op.getGroups(),
                    shapeOf(op.getSorted() ? matrices : op.getLhs())[0]);
}

template <typename Op>
static int64_t flopsOf(Op op, Value matrices) {
  auto rows =
      static_cast<int64_t>(op.getSorted().value_or(shapeOf(op.getLhs())[0]));
  return llvm::SaturatingMultiply<uint64_t>(
             2 * rows, countOf(matrices) / shapeOf(matrices)[0]) &
         INT64_MAX;
}

template <typename Op>
static Value multiply(MathBuilder &b, Op like, Value rows, Value matrices,
                      bool transposed) {
  Shape shape{shapeOf(rows)[0], shapeOf(matrices)[transposed ? 1 : 2]};
  return b.create<GroupedMatmulOp>(typeOf(rows).clone(shape), rows, matrices,
                                   like.getGroups(), like.getSortedAttr(),
                                   transposed);
}

//===----------------------------------------------------------------------===//
// GroupedMatmulOp
//===----------------------------------------------------------------------===//

LogicalResult GroupedMatmulOp::verify() {
  if (failed(checkGroups(*this, getRhs(), getResult())))
    return failure();
  ArrayRef<int64_t> matrices = shapeOf(getRhs());
  int64_t rows = shapeOf(getLhs())[0];
  return failure(
      failed(checkShape(*this, "rows", getLhs(),
                        {rows, matrices[getTransposed() ? 2 : 1]})) ||
      failed(checkShape(*this, "result", getResult(),
                        {rows, matrices[getTransposed() ? 1 : 2]})));
}

IndexFactors GroupedMatmulOp::getIndexFactors() {
  IndexFactors rule(*this);
  if (!getSorted())
    rule.add(FactorKind::Parallel,
             {operandDim(0, 0), operandDim(2, 0), resultDim(0)});
  rule.add(FactorKind::Parallel,
           {operandDim(1, getTransposed() ? 1 : 2), resultDim(1)});
  rule.add(FactorKind::Sum,
           {operandDim(0, 1), operandDim(1, getTransposed() ? 2 : 1)});
  return rule;
}

int64_t GroupedMatmulOp::getFlops() { return flopsOf(*this, getRhs()); }

Value GroupedMatmulOp::buildGradient(MathBuilder &b, unsigned operand,
                                     Value grad) {
  if (operand == 0)
    return multiply(b, *this, grad, getRhs(), !getTransposed());
  Value rows = getLhs();
  return b.create<GroupedOuterOp>(
      getRhs().getType(), getTransposed() ? grad : rows,
      getTransposed() ? rows : grad, getGroups(), getSortedAttr());
}

//===----------------------------------------------------------------------===//
// GroupedOuterOp
//===----------------------------------------------------------------------===//

LogicalResult GroupedOuterOp::verify() {
  if (failed(checkGroups(*this, getResult(), getRhs())))
    return failure();
  ArrayRef<int64_t> matrices = getType().getShape();
  int64_t rows = shapeOf(getLhs())[0];
  return failure(
      failed(checkShape(*this, "left rows", getLhs(), {rows, matrices[1]})) ||
      failed(checkShape(*this, "right rows", getRhs(), {rows, matrices[2]})));
}

IndexFactors GroupedOuterOp::getIndexFactors() {
  IndexFactors rule(*this);
  if (!getSorted())
    rule.add(FactorKind::Sum,
             {operandDim(0, 0), operandDim(1, 0), operandDim(2, 0)});
  rule.add(FactorKind::Parallel, {operandDim(0, 1), resultDim(1)});
  rule.add(FactorKind::Parallel, {operandDim(1, 1), resultDim(2)});
  return rule;
}

int64_t GroupedOuterOp::getFlops() { return flopsOf(*this, getResult()); }

Value GroupedOuterOp::buildGradient(MathBuilder &b, unsigned operand,
                                    Value grad) {
  return multiply(b, *this, getOperand(1 - operand), grad,
                  /*transposed=*/operand == 0);
}

} // namespace epl::nn
