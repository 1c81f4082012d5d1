// The gradient of a cross-entropy is scaled by each row's weight in the loss,
// such as one over the number of real labels. With that known beforehand, the
// gradient follows the loss in the same kernel.

#include "../../Tensor/Patterns.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_HOISTLOSSWEIGHTS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

/// Moves what `value` needs ahead of `loss`, unless it needs the loss or lies
/// in a later section.
void hoist(Value value, Operation *loss) {
  llvm::SetVector<Operation *> needed;
  needed.insert(value.getDefiningOp());
  SmallVector<Operation *> later;
  // NOLINTNEXTLINE(modernize-loop-convert): the set grows on the way.
  for (size_t next = 0; next < needed.size(); ++next) {
    Operation *op = needed[next];
    if (op->isBeforeInBlock(loss))
      continue;
    if (op == loss || isa<ReceiveOp, AccumulateOp>(op) ||
        !followsInSection(loss, op))
      return;
    later.push_back(op);
    for (Value operand : op->getOperands())
      needed.insert(operand.getDefiningOp());
  }
  llvm::sort(later,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *op : later)
    op->moveBefore(loss);
}

void hoistLossWeights(FunctionOp function) {
  for (auto loss : llvm::to_vector(function.getOps<nn::CrossEntropyOp>())) {
    llvm::SetVector<Operation *> gradient;
    gradient.insert_range(loss.getLse().getUsers());
    // NOLINTNEXTLINE(modernize-loop-convert): the set grows on the way.
    for (size_t next = 0; next < gradient.size(); ++next) {
      Operation *op = gradient[next];
      if (!op->hasTrait<nn::PerElement>() && !isa<nn::BroadcastOp>(op))
        continue;
      gradient.insert_range(op->getUsers());
      for (Value operand : op->getOperands())
        hoist(operand, loss);
    }
  }
}

struct HoistLossWeights : impl::HoistLossWeightsBase<HoistLossWeights> {
  void runOnOperation() override {
    rewriteFunctions(getOperation(), hoistLossWeights);
  }
};

} // namespace
} // namespace codegen
} // namespace epl
