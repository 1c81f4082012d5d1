// Changes every shape to that of one device. No operation's attributes mention
// a size that can be divided, so only types change.

#include "epl/Transforms/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_LOCALIZE
#include "epl/Transforms/Passes.h.inc"

static Type localType(Value value, MeshAttr mesh) {
  nn::Shape shape(nn::shapeOf(value));
  LayoutAttr layout = layoutOf(value);
  for (auto [axis, placement] :
       llvm::zip(layout.getAxes(), layout.getPlacements()))
    if (placement.isSplit())
      shape[placement.dim] /= mesh.getSize(axis);
  return nn::typeOf(value).clone(shape);
}

static LogicalResult localize(ModelOp model) {
  auto lacks = [](Operation *op, StringRef pass) {
    return emitError(op->getLoc()) << "run --" << pass << " first";
  };
  if (!model.getMesh())
    return lacks(model, "epl-configure");
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    for (Operation &op : function.getOps()) {
      if (op.hasAttr(needsAttrName))
        return lacks(&op, "epl-insert-collectives");
      if (isa<InputOp>(op) && model.getAxisSize(dataAxis) > 1 &&
          !op.hasAttr(layoutsAttrName))
        return lacks(&op, "epl-propagate-layouts");
      for (Value result : op.getResults())
        result.setType(localType(result, model.getMeshAttr()));
      op.removeDiscardableAttr(layoutsAttrName);
    }
  }
  model.setForm(Form::Local);
  return success();
}

namespace {
struct Localize : impl::LocalizeBase<Localize> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(), Form::Global,
                              localize)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
