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
  // A device with a part of the table gives zeros for the other entries.
  if (isFloat(op.getInput()))
    rule.add(gathers ? FactorKind::Sum : FactorKind::Parallel, {table(axis)});
  return rule;
}

/// Points the indices into the device's part of the table. Returns the mask,
/// shaped like `entries`, of those that lie there; the others become 0.
template <typename Op>
static Value indexIntoPart(Op op, MathBuilder &b, const Part &part, Value table,
                           Value entries) {
  int64_t axis = op.getAxis(), batch = op.getBatch();
  int64_t run = shapeOf(table)[axis] / part.groups;
  Value index = op.getIndices();
  if (auto checked = index.getDefiningOp<InRangeOp>();
      !checked || std::cmp_not_equal(checked.getLimit(), part.wholeSize))
    index =
        b.create<InRangeOp>(index.getType(), "index", index, part.wholeSize);
  index = b.cast(index, b.getI64Type());

  Value runs = b.div(index, static_cast<double>(run));
  Value group = b.div(runs, static_cast<double>(part.devices));
  Value owner = b.sub(runs, b.mul(group, static_cast<double>(part.devices)));
  Value inside = b.compare(Predicate::EQ, owner, part.rank());
  Value local =
      b.add(index, b.mul(b.sub(group, runs), static_cast<double>(run)));
  op.getIndicesMutable().assign(b.select(inside, local, 0.0));

  Shape dims = otherDims(batch, {});
  llvm::append_range(dims, llvm::seq(axis, axis + rankOf(index) - batch));
  return b.broadcast(inside, shapeOf(entries), dims);
}

void GatherOp::adaptToPart(MathBuilder &b, const Part &part) {
  if (std::cmp_not_equal(part.operandDim, getAxis()))
    return;
  Value inside = indexIntoPart(*this, b, part, getInput(), getResult());
  b.setInsertionPointAfter(*this);
  Value own = b.select(inside, getResult(), 0.0);
  getResult().replaceAllUsesExcept(own, own.getDefiningOp());
}

void ScatterAddOp::adaptToPart(MathBuilder &b, const Part &part) {
  if (std::cmp_not_equal(part.resultDim, getAxis()))
    return;
  Value inside = indexIntoPart(*this, b, part, getResult(), getInput());
  getInputMutable().assign(b.select(inside, getInput(), 0.0));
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
