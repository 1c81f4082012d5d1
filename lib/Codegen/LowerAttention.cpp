// Attention and its gradient, as library calls.

#include "Lowering.h"

using namespace mlir;

namespace epl::codegen {

template <typename Op>
void Lowering::lowerAttention(Op op) {
  SmallVector<View> inputs, outputs;
  for (Value input : op->getOperands())
    inputs.push_back(
        viewOf(input, ungrouped(input), rowMajor(input), [&](const View &view) {
          return !nn::isFloat(input) || view.shape.back() == 1 ||
                 view.strides.back() == 1;
        }));
  // Models join the heads of each token next, which then needs no copy.
  for (Value result : op->getResults())
    outputs.push_back(allocate(result, nn::rankOf(result) == 4
                                           ? nn::Shape{0, 2, 1, 3}
                                           : rowMajor(result)));
  Builder b(op);
  NamedAttrList options;
  options.set("scale", op.getScaleAttr());
  options.set("causal", b.getBoolAttr(op.getCausal()));
  options.set("dropout",
              op.getDropout() ? op.getDropoutAttr() : b.getF64FloatAttr(0));
  options.set("has_bias", b.getBoolAttr(op.getBias() != nullptr));
  // A rate of 0 draws nothing, and the library call then takes no key or
  // positions.
  if (op.getDropout() && op.getDropoutAttr().getValueAsDouble() == 0)
    inputs.pop_back_n(2);
  call(op, op->getName().stripDialect(), options, inputs, outputs);
}

template void Lowering::lowerAttention(nn::AttentionOp);
template void Lowering::lowerAttention(nn::AttentionGradOp);

} // namespace epl::codegen
