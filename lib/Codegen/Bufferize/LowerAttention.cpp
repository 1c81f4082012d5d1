// Attention and its gradient, as library calls. docs/attention.md says which
// layouts each algorithm takes.

#include "../Tensor/Patterns.h"
#include "Lowering.h"
#include "epl/Dialect/NN/AttentionBand.h"

using namespace mlir;

namespace epl::codegen {

static bool hasUnitStride(const View &view) {
  return view.shape.back() == 1 || view.strides.back() == 1;
}

/// Whether each row of 16-bit floats starts on 16 bytes.
static bool hasAlignedRows(const View &view, bool mayRepeat) {
  return view.offset % 8 == 0 && llvm::all_of(llvm::seq(3), [&](int dim) {
           return view.shape[dim] == 1 ||
                  (view.strides[dim] % 8 == 0 &&
                   (mayRepeat || view.strides[dim] > 0));
         });
}

template <typename Op>
static NamedAttrList optionsOf(Op op) {
  Builder b(op);
  NamedAttrList options(
      op->template getAttrOfType<DictionaryAttr>(attentionOptionsAttrName));
  options.set("scale", op.getScaleAttr());
  options.set("causal", b.getBoolAttr(op.getCausal()));
  options.set("dropout",
              op.getDropout() ? op.getDropoutAttr() : b.getF64FloatAttr(0));
  options.set("has_bias", b.getBoolAttr(op.getBias() != nullptr));
  options.set("has_segments", b.getBoolAttr(op.getKeySegments() != nullptr));
  if (op.getWindowLeft())
    options.set("window_left", op.getWindowLeftAttr());
  if (op.getWindowRight())
    options.set("window_right", op.getWindowRightAttr());
  if (Attribute all = op->getAttr(nn::allQueriesAttrName))
    options.set("all_queries", all);
  return options;
}

template <typename Op>
void Lowering::lowerAttention(Op op) {
  // Models join the heads of each token next, which then needs no copy.
  const nn::Shape byToken{0, 2, 1, 3};
  NamedAttrList options = optionsOf(op);
  auto algorithm = dyn_cast_if_present<StringAttr>(options.get("algorithm"));
  bool usesCudnn = algorithm && algorithm.getValue() == "cudnn";
  bool usesVectors = algorithm && algorithm.getValue() != "unfused";
  // A rate of 0 draws nothing, and the call then takes no key or positions.
  bool draws = op.getDropout() && op.getDropoutAttr().getValueAsDouble() > 0;

  SmallVector<View> inputs, outputs;
  for (auto [number, input] : llvm::enumerate(op->getOperands())) {
    bool isRandom = input == op.getRandomKey() || input == op.getPositions();
    if (isRandom && !draws && !op->hasAttr(nn::allQueriesAttrName))
      continue;
    // cuDNN's lse, output and output gradient lie as its forward pass has them.
    constexpr size_t firstOfForward = 3;
    if (usesCudnn && !isRandom && number >= firstOfForward) {
      inputs.push_back(
          denseView(input, nn::rankOf(input) == 4 ? byToken : rowMajor(input)));
      continue;
    }
    bool needsAlignment = usesVectors && nn::isLowPrecision(input);
    inputs.push_back(
        viewOf(input, ungrouped(input), rowMajor(input), [&](const View &view) {
          return isRandom ||
                 (hasUnitStride(view) &&
                  (!needsAlignment || hasAlignedRows(view, !usesCudnn)));
        }));
  }
  for (Value result : op->getResults()) {
    std::optional<View> place;
    if (usesVectors && std::is_same_v<Op, nn::AttentionGradOp>)
      place = findPlaceInConcat(result);
    if (!place || !hasUnitStride(*place) ||
        !hasAlignedRows(*place, /*mayRepeat=*/false))
      place =
          newView(result, nn::rankOf(result) == 4 ? byToken : rowMajor(result));
    setStored(result, outputs.emplace_back(*place));
  }
  call(op, op->getName().stripDialect(), options, inputs, outputs);
}

template void Lowering::lowerAttention(nn::AttentionOp);
template void Lowering::lowerAttention(nn::AttentionGradOp);

} // namespace epl::codegen
