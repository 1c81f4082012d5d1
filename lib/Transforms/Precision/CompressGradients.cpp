// Sends gradients between replicas as scaled f16.

#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_COMPRESSGRADIENTS
#include "epl/Transforms/Passes.h.inc"

static void compress(Operation *sum, double scale) {
  for (OpOperand &operand : sum->getOpOperands()) {
    nn::BuilderAfter b(operand.get());
    operand.set(b.cast(b.mul(operand.get(), scale), b.getF16Type()));
  }
  nn::MathBuilder b(sum);
  b.setInsertionPointAfter(sum);
  for (Value result : sum->getResults()) {
    auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
    result.setType(nn::typeOf(result).clone(b.getF16Type()));
    Value restored = b.mul(b.cast(result, b.getF32Type()), 1 / scale);
    for (OpOperand *use : uses)
      use->set(restored);
  }
}

static LogicalResult compressGradients(ModelOp model, const Config &config) {
  if (!config.getFlag("communication.fp16"))
    return success();
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    ValueSet gradients = gradientValues(function);
    for (Operation *op : opsOf(function))
      if (isa<AllReduceOp, ReduceScatterOp>(op) &&
          isReplicaAxis(op->getAttrOfType<StringAttr>("axis")) &&
          llvm::all_of(op->getResults(), [&](Value result) {
            return gradients.contains(result) &&
                   nn::elementTypeOf(result).isF32();
          }))
        compress(op, config.getNumber("communication.fp16_scale"));
  }
  return success();
}

namespace {
struct CompressGradients : impl::CompressGradientsBase<CompressGradients> {
  void runOnOperation() override {
    if (failed(transformLocalModel(getOperation(), getArgument(),
                                   compressGradients)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
