// Brings attention's operands to the form of its library calls.

#include "epl/Codegen/Passes.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/GroupedKeys.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_PREPAREATTENTION
#include "epl/Codegen/Passes.h.inc"

namespace {

template <typename Op>
void prepare(FunctionOp function) {
  for (Op op : llvm::to_vector(function.getOps<Op>())) {
    if (!op.getKeySegments())
      continue;
    nn::MathBuilder b(op);
    for (OpOperand &segments : op->getOpOperands().take_back(2))
      segments.set(b.cast(segments.get(), b.getI64Type()));
  }
}

struct PrepareAttention : impl::PrepareAttentionBase<PrepareAttention> {
  void runOnOperation() override {
    getOperation().walk([](FunctionOp function) {
      if (function.getOps<nn::AttentionOp>().empty() &&
          function.getOps<nn::AttentionGradOp>().empty())
        return;
      groupKeys(function);
      prepare<nn::AttentionOp>(function);
      prepare<nn::AttentionGradOp>(function);
    });
  }
};

} // namespace
} // namespace epl
