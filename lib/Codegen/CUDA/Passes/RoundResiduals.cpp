// Mixed precision computes in f32 between convolutions, and would store a skip
// connection, and its gradient, in f32 beside the 16-bit copy that the next
// convolution takes. Autocast has only the copy; so does this.

#include "../../Tensor/Patterns.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_ROUNDRESIDUALS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

bool isConvolution(Operation *op) {
  return isa<nn::ConvOp, nn::ConvInputGradOp, nn::ConvFilterGradOp>(op);
}

/// The f32 values that autocast would hold in 16 bits: elementwise results of
/// 16-bit images, and of broadcast values such as a norm's scale.
ValueSet findLowPrecisionImages(FunctionOp function) {
  ValueSet low;
  auto isLow = [&](Value value) {
    return low.contains(value) || !nn::isFloat(value) ||
           isa<nn::BroadcastOp, nn::ConstantOp>(value.getDefiningOp());
  };
  for (Operation &op : function.getOps())
    if (op.getNumResults() == 1 && nn::rankOf(op.getResult(0)) > 2 &&
        (op.hasTrait<nn::PerElement>() ? llvm::all_of(op.getOperands(), isLow)
                                       : nn::isLowPrecision(op.getResult(0))))
      low.insert(op.getResult(0));
  return low;
}

/// Lets the sums that read a convolution's input read its rounded form.
void roundSkipConnection(Operation *rounding) {
  Value image = rounding->getOperand(0), rounded = rounding->getResult(0);
  if (llvm::none_of(rounded.getUsers(), llvm::IsaPred<nn::ConvOp>))
    return;
  Value widened =
      nn::BuilderAfter(rounded).cast(rounded, nn::elementTypeOf(image));
  image.replaceUsesWithIf(widened, [&](OpOperand &use) {
    return isa<nn::AddOp>(use.getOwner()) &&
           rounding->isBeforeInBlock(use.getOwner());
  });
}

/// Rounds the sum of an image's gradients, after the mask of its ReLU if it has
/// one, since that is the value that is stored.
void roundGradient(nn::AddOp sum) {
  Value term;
  for (Value operand : sum->getOperands())
    if (Value source = widenedFrom(operand);
        source && source.getDefiningOp<nn::ConvInputGradOp>())
      term = source;
  if (!term)
    return;
  Value gradient = sum;
  if (sum->hasOneUse())
    if (auto mask = dyn_cast<nn::SelectOp>(*sum->getUsers().begin()))
      gradient = mask;
  if (gradient.hasOneUse())
    return;
  nn::BuilderAfter b(gradient);
  Value rounded = b.cast(gradient, nn::elementTypeOf(term));
  gradient.replaceAllUsesExcept(b.cast(rounded, b.getF32Type()),
                                rounded.getDefiningOp());
}

void roundResiduals(FunctionOp function) {
  if (llvm::none_of(opsOf(function), isConvolution))
    return;
  ValueSet low = findLowPrecisionImages(function);
  for (Operation *op : opsOf(function)) {
    if (isRounding(op) && low.contains(op->getOperand(0)))
      roundSkipConnection(op);
    else if (auto sum = dyn_cast<nn::AddOp>(op); sum && low.contains(sum))
      roundGradient(sum);
  }
}

struct RoundResiduals : impl::RoundResidualsBase<RoundResiduals> {
  void runOnOperation() override {
    rewriteFunctions(getOperation(), roundResiduals);
  }
};

} // namespace
} // namespace codegen
} // namespace epl
