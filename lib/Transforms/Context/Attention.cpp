// Attention and its gradient, between all-to-alls.

#include "SequenceDivider.h"

#include "epl/Dialect/NN/AttentionBand.h"

using namespace mlir;

namespace epl::context {

/// Attention and its gradient may each have their own view of the same keys.
static Value skipViews(Value value) {
  for (Operation *op = value.getDefiningOp();
       isa<nn::ReshapeOp, nn::BroadcastOp>(op) &&
       nn::countOf(op->getOperand(0)) == nn::countOf(value);
       op = value.getDefiningOp())
    value = op->getOperand(0);
  return value;
}

Value SequenceDivider::spread(PartBuilder &b, Value value,
                              const HeadLayout &layout, bool isKey,
                              Split split) {
  Value &own = spreads[{skipViews(value).getAsOpaquePointer(), layout, isKey}];
  if (own && !(isKey && layout.dividesQueries()))
    return own;
  Value part = partOf(value, split);
  // Such keys are longer than the queries. They are fetched again, not kept.
  if (own)
    part = b.create<OptimizationBarrierOp>(part.getType(), part, 0);
  return own =
             isKey ? layout.spreadKeys(b, part) : layout.spreadQueries(b, part);
}

template <typename Op>
void SequenceDivider::divideAttention(Op op) {
  auto sequenceOf = [&](Value tensor) {
    std::optional<Split> own = splitOf(tensor);
    return own && own->dim == rowDim
               ? *own
               : sequenceAt(op, rowDim, nn::shapeOf(tensor)[rowDim]);
  };
  Split queries = sequenceOf(op.getQuery()), keys = sequenceOf(op.getKey());
  HeadLayout layout(op, queries, keys);
  PartBuilder b(op.getOperation());

  constexpr bool isGrad = std::is_same_v<Op, nn::AttentionGradOp>;
  constexpr size_t tensorCount = isGrad ? 6 : 3;
  SmallVector<Value> operands;
  for (auto [number, operand] : llvm::enumerate(op->getOperands())) {
    bool isKey = number == 1 || number == 2;
    if (number < tensorCount) {
      operands.push_back(
          spread(b, operand, layout, isKey, isKey ? keys : queries));
      continue;
    }
    int64_t rank = nn::rankOf(operand);
    bool isOfKeys = op.getKeySegments() && number + 1 == op->getNumOperands();
    auto repeat = operand.template getDefiningOp<nn::BroadcastOp>();
    operands.push_back(
        rank == 0
            ? operand
            : layout.select(b, wholeOf(repeat ? repeat.getInput() : operand),
                            repeat ? nn::Shape(repeat.getDims())
                                   : nn::otherDims(rank, {}),
                            nn::shapeOf(operand), rank > rowDim && !isOfKeys));
  }
  auto copy = cast<Op>(b.clone(*op));
  copy->setOperands(operands);
  if (layout.dividesQueries()) {
    b.setInsertionPoint(copy);
    copy.getPositionsMutable().assign(
        layout.describeBlocks(b, copy.getPositions()));
    if (!op.getDropout()) {
      copy.getRandomKeyMutable().assign(
          b.constant(RankedTensorType::get({}, b.getI64Type()), 0));
      copy.setDropoutAttr(b.getF64FloatAttr(0));
    }
    copy->setDiscardableAttr(
        nn::allQueriesAttrName,
        b.getI64IntegerAttr(nn::shapeOf(op.getQuery())[rowDim]));
    b.setInsertionPoint(op);
  }

  for (auto [whole, own] : llvm::zip(op->getResults(), copy->getResults())) {
    bool isKey = isGrad && whole.getResultNumber() > 0;
    nn::Shape shape(nn::shapeOf(operands[isKey ? 1 : 0]).drop_back());
    llvm::append_range(shape, nn::shapeOf(whole).drop_front(rowDim + 1));
    own.setType(nn::typeOf(whole).clone(shape));
    spreads[{whole.getAsOpaquePointer(), layout, isKey}] = own;
    bind(whole, isKey ? keys : queries,
         isKey ? layout.collectKeys(b, own) : layout.collectQueries(b, own));
  }
}

template void SequenceDivider::divideAttention(nn::AttentionOp);
template void SequenceDivider::divideAttention(nn::AttentionGradOp);

} // namespace epl::context
