// Scopes and collectives.

#include "epl/Dialect/EPL/Ops.h"

using namespace mlir;

namespace epl {

static LogicalResult verifyScope(Operation *scope) {
  if (!isa_and_present<FunctionOp>(scope->getParentOp()))
    return scope->emitOpError(
        "must stand directly in a function; scopes do not nest, so close "
        "one before opening the next");
  TypeRange yielded = scope->getRegion(0).front().back().getOperandTypes();
  if (yielded != scope->getResultTypes())
    return scope->emitOpError() << "has results (" << scope->getResultTypes()
                                << "), but yields (" << yielded << ")";
  return success();
}

LogicalResult ReplicateOp::verifyRegions() { return verifyScope(*this); }
LogicalResult SplitOp::verifyRegions() { return verifyScope(*this); }

static LogicalResult verifyMeshAxis(Operation *op, StringAttr axis) {
  auto model = op->getParentOfType<ModelOp>();
  if (model && model.getMesh() &&
      llvm::is_contained(model.getMeshAttr().getAxes(), axis))
    return success();
  return op->emitOpError() << "runs over " << axis
                           << ", which is no axis of the model's mesh";
}

LogicalResult AllReduceOp::verify() {
  if (getInputs().empty() || getInputs().getTypes() != getResultTypes())
    return emitOpError("needs inputs, and a result of the same type for each");
  for (Value input : getInputs())
    if (nn::elementTypeOf(input) != nn::elementTypeOf(getInputs()[0]))
      return emitOpError("needs inputs of one element type");
  return verifyMeshAxis(*this, getAxisAttr());
}

template <typename Op>
static LogicalResult verifyReshard(Op op, Value part, Value whole) {
  if (failed(verifyMeshAxis(op, op.getAxisAttr())))
    return failure();
  auto model = op->template getParentOfType<ModelOp>();
  int64_t devices = model.getAxisSize(op.getAxis());
  auto groups = static_cast<int64_t>(op.getGroups());
  nn::Shape expected(nn::shapeOf(whole));
  if (op.getDim() >= expected.size() || groups < 1 ||
      expected[op.getDim()] % groups != 0 ||
      expected[op.getDim()] / groups % devices != 0)
    return op.emitOpError()
           << "cannot divide dimension " << op.getDimAttr().getInt() << " of "
           << whole.getType() << ", in " << groups << " groups, among "
           << devices << " devices";
  if (model.getForm() == Form::Local)
    expected[op.getDim()] /= devices;
  if (nn::shapeOf(part) != ArrayRef(expected))
    return op.emitOpError() << "needs a part of shape [" << expected
                            << "], not [" << nn::shapeOf(part) << "]";
  return success();
}

LogicalResult AllGatherOp::verify() {
  return verifyReshard(*this, getInput(), getResult());
}
LogicalResult ShardOp::verify() {
  return verifyReshard(*this, getResult(), getInput());
}

LogicalResult ShardOp::canonicalize(ShardOp op, PatternRewriter &rewriter) {
  auto constant = op.getInput().getDefiningOp<nn::ConstantOp>();
  if (!constant || !constant.getValue().isSplat() ||
      op->getParentOfType<ModelOp>().getForm() != Form::Local)
    return failure();
  rewriter.replaceOpWithNewOp<nn::ConstantOp>(
      op, op.getType(),
      cast<DenseElementsAttr>(constant.getValue()).resizeSplat(op.getType()));
  return success();
}

} // namespace epl
