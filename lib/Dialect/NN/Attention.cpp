// Attention and its gradient.

#include "Checks.h"
#include "epl/Dialect/NN/MathBuilder.h"

#include <cmath>

using namespace mlir;

namespace epl::nn {

template <typename Op>
static LogicalResult verifyAttention(Op op, Value output) {
  if (rankOf(op.getQuery()) != 4 || rankOf(op.getKey()) != 4 ||
      rankOf(op.getValue()) != 4)
    return op.emitOpError("needs a query, key and value of rank 4");
  ArrayRef<int64_t> query = shapeOf(op.getQuery());
  int64_t keys = shapeOf(op.getKey())[2], width = shapeOf(op.getValue())[3];
  auto check = [&](StringRef what, Value tensor, ArrayRef<int64_t> rest) {
    Shape expected(query.take_front(2));
    llvm::append_range(expected, rest);
    return !tensor || succeeded(checkShape(op, what, tensor, expected));
  };
  if (!check("key", op.getKey(), {keys, query[3]}) ||
      !check("value", op.getValue(), {keys, width}) ||
      !check("result", output, {query[2], width}) ||
      !check("lse", op.getLse(), query[2]) ||
      !check("bias", op.getBias(), {query[2], keys}) ||
      !check("positions", op.getPositions(), {}))
    return failure();
  if (!op.getScale().isFinite())
    return op.emitOpError("needs a finite scale");
  std::optional<APFloat> rate = op.getDropout();
  if (rate.has_value() != static_cast<bool>(op.getRandomKey()) ||
      rate.has_value() != static_cast<bool>(op.getPositions()))
    return op.emitOpError("needs a dropout rate, key and positions together");
  return rate ? checkRate(op, *rate) : success();
}

/// Each example and head is a problem of its own.
static IndexFactors headFactors(Operation *op) {
  IndexFactors rule(op);
  for (int64_t dim : {0, 1}) {
    SmallVector<IndexFactors::Site> sites;
    for (auto [index, operand] : llvm::enumerate(op->getOperands()))
      if (rankOf(operand) > 0)
        sites.push_back(operandDim(index, dim));
    for (unsigned result = 0; result < op->getNumResults(); ++result)
      sites.push_back(resultDim(dim, result));
    rule.add(FactorKind::Parallel, sites);
  }
  return rule;
}

/// The FLOPs of so many products over the query's width and over the value's.
template <typename Op>
static int64_t matmulFlops(Op op, int64_t overQuery, int64_t overValue) {
  int64_t scores = countOf(op.getLse()) * shapeOf(op.getKey())[2];
  return 2 * scores *
         (overQuery * shapeOf(op.getQuery())[3] +
          overValue * shapeOf(op.getValue())[3]);
}

LogicalResult AttentionOp::verify() {
  return verifyAttention(*this, getResult());
}
LogicalResult AttentionGradOp::verify() {
  return verifyAttention(*this, getOutput());
}

IndexFactors AttentionOp::getIndexFactors() { return headFactors(*this); }
IndexFactors AttentionGradOp::getIndexFactors() { return headFactors(*this); }

int64_t AttentionOp::getFlops() { return matmulFlops(*this, 1, 1); }
int64_t AttentionGradOp::getFlops() { return matmulFlops(*this, 3, 2); }

bool AttentionOp::hasGradient(unsigned operand) { return operand < 3; }
bool AttentionGradOp::hasGradient(unsigned) { return false; }

// CSE merges the operations that the three operands ask for.
Value AttentionOp::buildGradient(MathBuilder &b, unsigned operand, Value grad) {
  auto gradients = b.create<AttentionGradOp>(
      getQuery().getType(), getKey().getType(), getValue().getType(),
      getQuery(), getKey(), getValue(), getResult(), getLse(), grad, getBias(),
      getRandomKey(), getPositions(), getQuerySegments(), getKeySegments(),
      getScaleAttr(), getCausalAttr(), getDropoutAttr(), getWindowLeftAttr(),
      getWindowRightAttr());
  return gradients->getResult(operand);
}

KeptUntil AttentionOp::getKeptUntil() { return KeptUntil::End; }

SmallVector<Value> AttentionOp::decompose(MathBuilder &b) {
  Value scores = b.contract({"bhtd", "bhsd", "bhts"}, getQuery(), getKey());
  scores = b.mul(scores, getScale().convertToDouble());
  ArrayRef<int64_t> shape = shapeOf(scores);
  if (getBias())
    scores = b.add(scores, getBias());
  if (getCausal()) {
    Value row = b.indexAlong(shape, 2), column = b.indexAlong(shape, 3);
    scores = b.select(b.compare(Predicate::GT, column, row), -HUGE_VAL, scores);
  }

  auto spread = [&](Value rows) { return b.broadcastAlong(rows, scores, 3); };
  Value most = b.unary<DetachOp>(b.reduce(Reduction::Max, scores, 3));
  Value hidden = b.compare(Predicate::EQ, most, -HUGE_VAL);
  Value shift = b.select(hidden, 0.0, most);
  Value terms = b.exp(b.sub(scores, spread(shift)));
  Value total = b.select(hidden, 1.0, b.sum(terms, 3));
  Value weights = b.div(terms, spread(total));

  if (std::optional<APFloat> rate = getDropout()) {
    Value first =
        b.mul(getPositions(), static_cast<double>(shape[2] * shape[3]));
    Value within = b.positions(shape.drop_front(2));
    Value head = b.broadcast(first, shape, {0, 1});
    Value positions = b.add(head, b.broadcast(within, shape, {2, 3}));
    weights =
        b.dropout(weights, rate->convertToDouble(), getRandomKey(), positions);
  }
  return {b.contract({"bhts", "bhse", "bhte"}, weights, getValue()),
          b.add(shift, b.log(total))};
}

} // namespace epl::nn
