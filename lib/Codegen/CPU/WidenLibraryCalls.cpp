// Of the CPU's library calls, only matmuls take 16-bit tensors.

#include "epl/Codegen/Passes.h"
#include "epl/Dialect/NN/MathBuilder.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_WIDENLIBRARYCALLS
#include "epl/Codegen/Passes.h.inc"

/// Each call gets copies of its own, which then live no longer than it does.
static void widen(Operation *op) {
  if (!op->hasTrait<nn::OnePrecision>() || isa<nn::ContractOp>(op))
    return;
  nn::MathBuilder b(op);
  for (OpOperand &operand : op->getOpOperands())
    if (nn::isLowPrecision(operand.get()))
      operand.set(b.cast(operand.get(), b.getF32Type()));
  b.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    if (!nn::isLowPrecision(result))
      continue;
    Type narrow = nn::elementTypeOf(result);
    result.setType(nn::typeOf(result).clone(b.getF32Type()));
    Value rounded = b.cast(result, narrow);
    result.replaceAllUsesExcept(rounded, rounded.getDefiningOp());
  }
}

namespace {
struct WidenLibraryCalls : impl::WidenLibraryCallsBase<WidenLibraryCalls> {
  void runOnOperation() override { getOperation().walk(widen); }
};
} // namespace

} // namespace epl
