// Records on each operation the layouts that it gives and needs.

#include "AxisPlan.h"
#include "epl/Transforms/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_PROPAGATELAYOUTS
#include "epl/Transforms/Passes.h.inc"

static void record(FunctionOp function, StringAttr axis, const AxisPlan &plan) {
  for (Operation &op : function.getOps()) {
    SmallVector<LayoutAttr> gives, needs;
    for (Value result : op.getResults())
      gives.push_back(layoutOf(result).with(axis, plan.placementOf(result)));
    for (OpOperand &operand : op.getOpOperands())
      needs.push_back(neededLayout(operand).with(axis, plan.neededBy(operand)));
    setLayouts(&op, layoutsAttrName, gives);
    setLayouts(&op, needsAttrName, needs);
  }
}

static LogicalResult propagateLayouts(ModelOp model) {
  if (!model.getMesh())
    return emitError(model.getLoc(),
                     "the model has no mesh; run --epl-configure first");
  auto axis = StringAttr::get(model.getContext(), dataAxis);
  for (FunctionOp function : model.getOps<FunctionOp>())
    record(function, axis, AxisPlan(function, model.getAxisSize(axis)));
  return success();
}

namespace {
struct PropagateLayouts : impl::PropagateLayoutsBase<PropagateLayouts> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(),
                              {Form::Global, Form::Source}, propagateLayouts)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
