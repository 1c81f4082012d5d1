// Gather and scatter-add, which are each other's gradient.

#include "Checks.h"
#include "epl/Dialect/NN/MathBuilder.h"

using namespace mlir;

namespace epl::nn {

template <typename Op>
static LogicalResult verifyIndexing(Op op, Value table, Value entries,
                                    StringRef entriesName) {
  auto axis = static_cast<int64_t>(op.getAxis());
  auto batch = static_cast<int64_t>(op.getBatch());
  if (failed(checkAxes(op, "axis", axis, rankOf(table))))
    return failure();
  ArrayRef<int64_t> indices = shapeOf(op.getIndices());
  if (batch < 0 || batch > axis || batch > std::ssize(indices) ||
      indices.take_front(batch) != shapeOf(table).take_front(batch))
    return op.emitOpError() << "needs the table and the indices to share "
                            << batch << " batch dimensions before the axis";
  Shape expected(shapeOf(table).take_front(axis));
  llvm::append_range(expected, indices.drop_front(batch));
  llvm::append_range(expected, shapeOf(table).drop_front(axis + 1));
  return checkShape(op, entriesName, entries, expected);
}

template <typename Op>
static IndexFactors indexingFactors(Op op, bool gathers) {
  auto table = [&](int64_t dim) {
    return gathers ? operandDim(0, dim) : resultDim(dim);
  };
  auto entries = [&](int64_t dim) {
    return gathers ? resultDim(dim) : operandDim(0, dim);
  };
  int64_t axis = op.getAxis(), batch = op.getBatch();
  int64_t picked = rankOf(op.getIndices()) - batch;
  int64_t tableRank = rankOf(gathers ? op.getInput() : op.getResult());

  IndexFactors rule(op);
  for (int64_t dim = 0; dim < batch; ++dim)
    rule.add(FactorKind::Parallel,
             {table(dim), entries(dim), operandDim(1, dim)});
  for (int64_t dim = batch; dim < axis; ++dim)
    rule.add(FactorKind::Parallel, {table(dim), entries(dim)});
  for (int64_t dim = 0; dim < picked; ++dim)
    rule.add(gathers ? FactorKind::Parallel : FactorKind::Sum,
             {entries(axis + dim), operandDim(1, batch + dim)});
  for (int64_t dim = axis + 1; dim < tableRank; ++dim)
    rule.add(FactorKind::Parallel, {table(dim), entries(dim + picked - 1)});
  return rule;
}

LogicalResult GatherOp::verify() {
  return verifyIndexing(*this, getInput(), getResult(), "result");
}
LogicalResult ScatterAddOp::verify() {
  return verifyIndexing(*this, getResult(), getInput(), "input");
}

IndexFactors GatherOp::getIndexFactors() {
  return indexingFactors(*this, /*gathers=*/true);
}
IndexFactors ScatterAddOp::getIndexFactors() {
  return indexingFactors(*this, /*gathers=*/false);
}

Value GatherOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  return b.create<ScatterAddOp>(getInput().getType(), grad, getIndices(),
                                getAxis(), getBatch());
}
Value ScatterAddOp::buildGradient(MathBuilder &b, unsigned, Value grad) {
  return b.create<GatherOp>(getInput().getType(), grad, getIndices(), getAxis(),
                            getBatch());
}

} // namespace epl::nn
