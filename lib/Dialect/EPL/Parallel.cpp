// Scopes, collectives and messages.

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

/// Until its axis is localised, a change of layout keeps the whole shape.
static bool keepsShape(Operation *op, StringRef axis) {
  return op->getParentOfType<ModelOp>().getForm() != Form::Local ||
         !layoutOf(op->getOperand(0)).along(axis).isReplicated() ||
         !layoutOf(op->getResult(0)).along(axis).isReplicated();
}

/// One device's part of `whole`.
static FailureOr<nn::Shape> partOf(Operation *op, StringAttr axis, Value whole,
                                   int64_t dim, int64_t groups) {
  if (failed(verifyMeshAxis(op, axis)))
    return failure();
  int64_t devices = axisSizeAt(op, axis);
  bool kept = keepsShape(op, axis);
  bool mayBeUneven = kept && axis == splitAxis && groups == 1;
  nn::Shape shape(nn::shapeOf(whole));
  if (dim < 0 || dim >= std::ssize(shape) || groups < 1 ||
      shape[dim] % groups != 0 ||
      (!mayBeUneven && shape[dim] / groups % devices != 0))
    return op->emitOpError()
           << "cannot divide dimension " << dim << " of " << whole.getType()
           << ", in " << groups << " groups, among " << devices << " devices";
  if (!kept)
    shape[dim] /= devices;
  return shape;
}

static LogicalResult checkPart(Operation *op, ArrayRef<int64_t> expected,
                               ArrayRef<int64_t> part) {
  if (part == expected)
    return success();
  return op->emitOpError() << "needs a part of shape [" << expected
                           << "], not [" << part << "]";
}

template <typename Op>
static LogicalResult verifyReshard(Op op, Value part, Value whole) {
  FailureOr<nn::Shape> expected =
      partOf(op, op.getAxisAttr(), whole, op.getDim(), op.getGroups());
  return failed(expected) ? failure()
                          : checkPart(op, *expected, nn::shapeOf(part));
}

LogicalResult AllGatherOp::verify() {
  return verifyReshard(*this, getInput(), getResult());
}
LogicalResult ShardOp::verify() {
  return verifyReshard(*this, getResult(), getInput());
}
LogicalResult ReduceScatterOp::verify() {
  if (nn::elementTypeOf(getInput()).isInteger(1))
    return emitOpError("cannot sum booleans");
  return verifyReshard(*this, getResult(), getInput());
}

LogicalResult AllToAllOp::verify() {
  if (getDim() == getToDim())
    return emitOpError("needs two different dimensions");
  FailureOr<nn::Shape> sent =
      partOf(*this, getAxisAttr(), getInput(), getToDim(), getToGroups());
  if (failed(sent))
    return failure();
  FailureOr<nn::Shape> received =
      partOf(*this, getAxisAttr(), getResult(), getDim(), getGroups());
  return failed(received) ? failure() : checkPart(*this, *sent, *received);
}

LogicalResult ExchangeRowsOp::verify() {
  if (failed(verifyMeshAxis(*this, getAxisAttr())))
    return failure();
  int64_t devices = axisSizeAt(*this, getAxis());
  ArrayRef<int64_t> counts = nn::shapeOf(getCounts());
  if (counts.size() != 2 || counts[0] != devices || counts[1] % devices != 0)
    return emitOpError() << "needs counts with a row for each of " << devices
                         << " devices, and as many groups for each";
  nn::Shape room(nn::shapeOf(getBack() ? getResult() : getInput()));
  if (!room.empty())
    room[0] *= devices;
  if (room.empty() ||
      ArrayRef(room) != nn::shapeOf(getBack() ? getInput() : getResult()))
    return emitOpError() << "needs room for the rows of all " << devices
                         << " devices";
  return success();
}

LogicalResult ShardOp::canonicalize(ShardOp op, PatternRewriter &rewriter) {
  auto constant = op.getInput().getDefiningOp<nn::ConstantOp>();
  if (!constant || !constant.getValue().isSplat() ||
      keepsShape(op, op.getAxis()))
    return failure();
  rewriter.replaceOpWithNewOp<nn::ConstantOp>(
      op, op.getType(),
      cast<DenseElementsAttr>(constant.getValue()).resizeSplat(op.getType()));
  return success();
}

/// Of the shards of all devices of a stage, end to end.
static RankedTensorType joinedShardsType(Value shard) {
  nn::Shape shape(nn::shapeOf(shard));
  if (!shape.empty())
    shape.front() *= axisSizeAt(shard.getDefiningOp(), splitAxis);
  return nn::typeOf(shard).clone(shape);
}

LogicalResult TransferOp::verify() {
  if (isSharded() && joinedShardsType(getInput()) != joinedShardsType(*this))
    return emitOpError() << "takes shards of " << joinedShardsType(getInput())
                         << ", but gives shards of " << joinedShardsType(*this);
  return success();
}

template <typename Op>
static LogicalResult verifyPeer(Op op) {
  auto model = op->template getParentOfType<ModelOp>();
  if (std::cmp_greater_equal(op.getPeer(), model.getStageCount()) ||
      std::cmp_equal(op.getPeer(), stageOf(op)))
    return op.emitOpError() << "needs another of the model's "
                            << model.getStageCount() << " stages";
  return success();
}

bool endsAgree(SendOp send, ReceiveOp receive) {
  if (send.getSharded() != receive.getSharded())
    return false;
  return send.getSharded()
             ? joinedShardsType(send.getValue()) == joinedShardsType(receive)
             : send.getValue().getType() == receive.getType();
}

LogicalResult SendOp::verify() { return verifyPeer(*this); }
LogicalResult ReceiveOp::verify() { return verifyPeer(*this); }

} // namespace epl
