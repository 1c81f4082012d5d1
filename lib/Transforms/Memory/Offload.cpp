// Moves weights, optimizer state and the update to host memory.

#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_OFFLOAD
#include "epl/Transforms/Passes.h.inc"

static bool isUniform(Operation *op) {
  auto literal = dyn_cast<nn::ConstantOp>(op);
  return literal && literal.getValue().isSplat();
}

/// What only the writes of hosted state and the gradients' norms need, back to
/// the gradients' marks. Collectives stay with the device, which has the links.
static OpSet findHostOps(FunctionOp function,
                         const DenseSet<Attribute> &hosted) {
  OpSet updating = updateOps(function);
  OpSet onHost;
  for (Operation &op : llvm::reverse(*function.getBody())) {
    bool servesHost = llvm::all_of(op.getUsers(), [&](Operation *user) {
      return onHost.contains(user) && !isa<GradientOp>(user);
    });
    if (isa<ReadOp, WriteOp>(op) ? hosted.contains(op.getAttr("parameter"))
        : isa<nn::ReduceOp>(op)
            ? updating.contains(&op)
            : isa<GradientOp>(op) ||
                  (servesHost && runsOnHost(&op) &&
                   !llvm::all_of(op.getOperands(), [](Value v) {
                     return isUniform(v.getDefiningOp());
                   })))
      onHost.insert(&op);
  }
  return onHost;
}

static void offloadFunction(FunctionOp function,
                            const DenseSet<Attribute> &hosted) {
  OpSet onHost = findHostOps(function, hosted);
  for (Operation *op : opsOf(function)) {
    bool isOnHost = onHost.contains(op);
    for (Value value : op->getResults()) {
      Operation *copy = nullptr;
      for (OpOperand &use : llvm::make_early_inc_range(value.getUses())) {
        Operation *user = use.getOwner();
        if (user == copy || onHost.contains(user) == isOnHost ||
            (isUniform(op) && !isa<WriteOp, GradientOp>(user)))
          continue;
        if (!copy) {
          // At once, so that the device can let go of a gradient.
          nn::MathBuilder b(op);
          b.setInsertionPointAfter(op);
          copy =
              isOnHost
                  ? b.create<ToDeviceOp>(value.getType(), value).getOperation()
                  : b.create<ToHostOp>(value.getType(), value);
        }
        use.set(copy->getResult(0));
      }
    }
  }
}

static LogicalResult offload(ModelOp model, const Config &config) {
  if (config.get("offload.level").empty())
    return success();
  DenseSet<Attribute> hosted;
  for (ParameterOp parameter : bulkState(model)) {
    if (parameter.getHost())
      return emitError(parameter.getLoc(), "the state is already offloaded");
    parameter.setHost(true);
    hosted.insert(FlatSymbolRefAttr::get(parameter.getSymNameAttr()));
  }
  for (FunctionOp function : model.getOps<FunctionOp>())
    offloadFunction(function, hosted);
  return success();
}

namespace {
struct Offload : impl::OffloadBase<Offload> {
  void runOnOperation() override {
    if (failed(transformLocalModel(getOperation(), getArgument(), offload)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
