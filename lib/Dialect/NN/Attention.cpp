// Attention and its gradient.

#include "Checks.h"
#include "epl/Dialect/NN/AttentionBand.h"
#include "epl/Dialect/NN/MathBuilder.h"

#include <cmath>

using namespace mlir;

namespace epl::nn {

template <typename Op>
static LogicalResult verifyMask(Op op) {
  Value ofQueries = op.getQuerySegments(), ofKeys = op.getKeySegments();
  if (!ofQueries != !ofKeys ||
      (ofKeys && elementTypeOf(ofQueries) != elementTypeOf(ofKeys)))
    return op.emitOpError("needs segments of one type for queries and keys");
  constexpr int64_t maxReach = int64_t{1} << 48;
  for (IntegerAttr reach : {op.getWindowLeftAttr(), op.getWindowRightAttr()})
    if (reach && (reach.getInt() < -maxReach || reach.getInt() > maxReach))
      return op.emitOpError()
             << "needs a window from -2^48 to 2^48, not " << reach.getInt();
  return success();
}

template <typename Op>
static LogicalResult verifyAttention(Op op, Value output) {
  if (rankOf(op.getQuery()) != 4 || rankOf(op.getKey()) != 4 ||
      rankOf(op.getValue()) != 4)
    return op.emitOpError("needs a query, key and value of rank 4");
  ArrayRef<int64_t> query = shapeOf(op.getQuery());
  int64_t keys = shapeOf(op.getKey())[2], width = shapeOf(op.getValue())[3];
  int64_t keyHeads = shapeOf(op.getValue())[1];
  if (query[1] % keyHeads != 0)
    return op.emitOpError() << "needs the value's " << keyHeads
                            << " heads to divide the query's " << query[1];
  auto check = [&](StringRef what, Value tensor, ArrayRef<int64_t> rest) {
    bool isGrouped = what == "key" || what == "value";
    Shape expected{query[0], isGrouped ? keyHeads : query[1]};
    llvm::append_range(expected, rest);
    return !tensor || succeeded(checkShape(op, what, tensor, expected));
  };
  bool hasBlocks = op->hasAttr(allQueriesAttrName);
  if (hasBlocks &&
      (!op.getPositions() ||
       !op->template hasAttrOfType<IntegerAttr>(allQueriesAttrName) ||
       countAllQueries(op) < 1))
    return op.emitOpError()
           << "needs positions, and a positive '" << allQueriesAttrName << "'";
  if (!check("key", op.getKey(), {keys, query[3]}) ||
      !check("value", op.getValue(), {keys, width}) ||
      !check("result", output, {query[2], width}) ||
      !check("lse", op.getLse(), query[2]) ||
      !check("bias", op.getBias(), {query[2], keys}) ||
      !check("positions", op.getPositions(), Shape(hasBlocks ? 1 : 0, 2)) ||
      !check("query segments", op.getQuerySegments(), query[2]) ||
      !check("key segments", op.getKeySegments(), keys) ||
      failed(verifyMask(op)))
    return failure();
  if (!op.getScale().isFinite())
    return op.emitOpError("needs a finite scale");
  std::optional<APFloat> rate = op.getDropout();
  if (rate.has_value() != static_cast<bool>(op.getRandomKey()) ||
      rate.has_value() != static_cast<bool>(op.getPositions()))
    return op.emitOpError("needs a dropout rate, key and positions together");
  return rate ? checkRate(op, *rate) : success();
}

/// Each example, and each head of the key with its group of the query's, is a
/// problem of its own.
static IndexFactors headFactors(Operation *op) {
  IndexFactors rule(op);
  auto sitesOver = [&](int64_t dim, int64_t size) {
    SmallVector<IndexFactors::Site> sites;
    for (auto [index, operand] : llvm::enumerate(op->getOperands()))
      if (rankOf(operand) > 0 && shapeOf(operand)[dim] > size)
        sites.push_back(operandDim(index, dim));
    for (auto [index, result] : llvm::enumerate(op->getResults()))
      if (shapeOf(result)[dim] > size)
        sites.push_back(resultDim(dim, index));
    return sites;
  };
  int64_t heads = shapeOf(op->getOperand(0))[1];
  int64_t keyHeads = shapeOf(op->getOperand(1))[1];
  rule.add(FactorKind::Parallel, sitesOver(0, 0));
  rule.add(FactorKind::Parallel, keyHeads, sitesOver(1, 0));
  if (heads > keyHeads)
    rule.add(FactorKind::Whole, heads / keyHeads, sitesOver(1, keyHeads));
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

/// Gives grouped keys or values a head for each of the query's.
static Value repeatHeads(MathBuilder &b, Value tensor, int64_t heads) {
  ArrayRef<int64_t> shape = shapeOf(tensor);
  if (shape[1] == heads)
    return tensor;
  Value repeated = b.broadcast(
      tensor, {shape[0], shape[1], heads / shape[1], shape[2], shape[3]},
      {0, 1, 3, 4});
  return b.reshape(repeated, {shape[0], heads, shape[2], shape[3]});
}

static Value hideMasked(MathBuilder &b, AttentionOp op, Value scores) {
  ArrayRef<int64_t> shape = shapeOf(scores);
  auto hide = [&](Predicate predicate, Value ofKey, Value ofQuery) {
    scores = b.select(b.compare(predicate, ofKey, ofQuery), -HUGE_VAL, scores);
  };
  auto hideBeyond = [&](Predicate predicate, int64_t distance) {
    Value row = b.indexAlong(shape, 2), column = b.indexAlong(shape, 3);
    hide(predicate, column,
         distance == 0 ? row : b.add(row, static_cast<double>(distance)));
  };
  Band band = bandOf(op), whole = Band::whole(shape[2], shape[3]);
  if (band.high < whole.high)
    hideBeyond(Predicate::GT, band.high);
  if (band.low > whole.low)
    hideBeyond(Predicate::LT, band.low);
  if (op.getKeySegments()) {
    Value ofQuery = b.broadcastAlong(op.getQuerySegments(), scores, 3);
    hide(Predicate::NE, b.broadcastAlong(op.getKeySegments(), scores, 2),
         ofQuery);
  }
  return scores;
}

SmallVector<Value> AttentionOp::decompose(MathBuilder &b) {
  int64_t heads = shapeOf(getQuery())[1];
  Value key = repeatHeads(b, getKey(), heads);
  Value value = repeatHeads(b, getValue(), heads);
  Value scores = b.contract({"bhtd", "bhsd", "bhts"}, getQuery(), key);
  scores = b.mul(scores, getScale().convertToDouble());
  ArrayRef<int64_t> shape = shapeOf(scores);
  if (getBias())
    scores = b.add(scores, getBias());
  scores = hideMasked(b, *this, scores);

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
  return {b.contract({"bhts", "bhse", "bhte"}, weights, value),
          b.add(shift, b.log(total))};
}

} // namespace epl::nn
