// The one place where communication enters a program.

#include "epl/Transforms/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_INSERTCOLLECTIVES
#include "epl/Transforms/Passes.h.inc"

namespace {

/// Changes layouts one axis at a time, and each value's only once.
class Resharder {
public:
  LogicalResult provide(OpOperand &operand, ArrayRef<StringAttr> axes) {
    LayoutAttr needed = neededLayout(operand);
    Value value = operand.get();
    for (StringAttr axis : axes) {
      Placement has = layoutOf(value).along(axis), needs = needed.along(axis);
      if (has == needs)
        continue;
      if (needs.isPartial())
        return emitError(operand.getOwner()->getLoc())
               << "no collective turns " << layoutOf(value) << " into "
               << needed;
      if (!has.isReplicated())
        value = change(value, axis, Placement(), operand.getOwner());
      if (needs.isSplit())
        value = change(value, axis, needs, operand.getOwner());
    }
    operand.set(value);
    return success();
  }

private:
  /// One step to or from being replicated along `axis`.
  Value change(Value value, StringAttr axis, Placement to, Operation *user) {
    LayoutAttr layout = layoutOf(value).with(axis, to);
    Value &result = made[{value, layout}];
    if (result)
      return result;

    Placement from = layoutOf(value).along(axis);
    OpBuilder builder(user);
    Operation *op = nullptr;
    if (from.isPartial()) {
      // As early as it can start, to overlap whatever comes before its use.
      builder.setInsertionPointAfterValue(value);
      op = builder.create<AllReduceOp>(value.getLoc(), value.getType(),
                                       from.combiner, axis, value);
    } else if (from.isSplit()) {
      remarkOnGather(value, user);
      op = builder.create<AllGatherOp>(user->getLoc(), value.getType(), axis,
                                       value, from.dim, from.groups);
    } else {
      op = builder.create<ShardOp>(user->getLoc(), value.getType(), axis, value,
                                   to.dim, to.groups);
    }
    setLayouts(op, layoutsAttrName, layout);
    return result = op->getResult(0);
  }

  static void remarkOnGather(Value value, Operation *user) {
    constexpr int64_t largeBytes = 1 << 20;
    if (nn::bytesOf(value) >= largeBytes)
      emitRemark(user->getLoc())
          << user->getName() << " needs all of a divided tensor, so each step "
          << "gathers its " << nn::bytesOf(value) << " bytes";
  }

  DenseMap<std::pair<Value, Attribute>, Value> made;
};

} // namespace

static LogicalResult insertCollectives(ModelOp model) {
  if (!model.getMesh())
    return success();
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    Resharder resharder;
    for (Operation &op : function.getOps()) {
      if (isa<AllReduceOp, AllGatherOp, ShardOp>(op))
        continue;
      for (OpOperand &operand : op.getOpOperands())
        if (failed(resharder.provide(operand, model.getMeshAttr().getAxes())))
          return failure();
      op.removeDiscardableAttr(needsAttrName);
    }
  }
  return success();
}

namespace {
struct InsertCollectives : impl::InsertCollectivesBase<InsertCollectives> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(),
                              {Form::Global, Form::Source}, insertCollectives)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
