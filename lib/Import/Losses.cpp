// ONNX's own losses, and those that the importer adds to a network without one.

#include "Converter.h"

namespace epl::onnx {
namespace {

/// Labels with this value count for nothing, as in PyTorch.
constexpr int64_t ignoredLabel = -100;

/// Weighs and reduces the loss that `of` gives for each label.
Tensor overLabels(Tensor labels, std::optional<int64_t> ignored,
                  Tensor classWeights, const std::string &reduction,
                  llvm::function_ref<Tensor(Tensor)> of) {
  Tensor counted =
      ignored ? compare(Predicate::NE, labels, static_cast<double>(*ignored))
              : labels.emitter->filled(1, Element::Bool, labels.shape());
  labels = select(counted, labels, 0);
  Tensor weights = cast(counted, Element::F32);
  if (classWeights)
    weights = weights * gather(classWeights, labels, 0);
  Tensor each = select(counted, of(labels) * weights, 0);
  if (reduction == "none")
    return each;
  Tensor total = reduceAll(Reduction::Sum, each);
  return reduction == "sum" ? total
                            : total / reduceAll(Reduction::Sum, weights);
}

Tensor classify(const Call &call, llvm::function_ref<Tensor(Tensor)> of) {
  std::optional<int64_t> ignored;
  if (call.attribute("ignore_index"))
    ignored = call.integer("ignore_index");
  Tensor weights = call.optional(2) ? unary<nn::DetachOp>(call[2]) : Tensor();
  return overLabels(call[1], ignored, weights,
                    call.choice("reduction", {"mean", "sum", "none"}), of);
}

Tensor newInput(Tensor beside, Dims shape, Element element,
                const std::string &name) {
  return beside.emitter->make<InputOp>(shape, element, name);
}

Objective crossEntropyObjective(Tensor output, const std::string &label) {
  // Images have their classes second, and sequences last.
  int64_t axis = output.rank() > 3 ? 1 : output.rank() - 1;
  // A network that ends in a softmax is trained on what goes into it.
  if (auto softmax = output.value.getDefiningOp<nn::SoftmaxOp>()) {
    output.value = softmax.getInput();
    axis = static_cast<int64_t>(softmax.getAxis());
  }
  if (axis < 1 || output.size(axis) < 2)
    fail("an output of shape ", describe(output.shape()),
         " has no classes for cross-entropy; choose another --loss or "
         "--loss-output");
  Tensor logits = moveAxis(output, axis, -1);
  Shape rows = resized(output.shape(), axis, {});
  Tensor labels = newInput(output, rows, Element::I64, label);
  Tensor guesses = output.emitter->make<nn::ArgMaxOp>(
      rows, Element::I64, logits.value, logits.rank() - 1);
  return {overLabels(labels, ignoredLabel, {}, "mean",
                     [&](Tensor safe) { return crossEntropy(logits, safe); }),
          overLabels(labels, ignoredLabel, {}, "mean", [&](Tensor safe) {
            return cast(compare(Predicate::EQ, guesses, safe), Element::F32);
          })};
}

} // namespace

Objective buildObjective(OnnxLoss kind, Tensor output,
                         const std::string &label) {
  if (!output.isFloat())
    fail("a loss needs an output of floats; choose another --loss-output");
  if (kind == OnnxLoss::Output)
    return {reduceAll(Reduction::Mean, output)};
  if (kind == OnnxLoss::CrossEntropy)
    return crossEntropyObjective(output, label);
  Tensor labels = newInput(output, output.shape(), Element::F32, label);
  if (kind != OnnxLoss::BinaryCrossEntropy) {
    Tensor error = output - labels;
    return {reduceAll(Reduction::Mean, kind == OnnxLoss::SquaredError
                                           ? error * error
                                           : unary<nn::AbsOp>(error))};
  }
  if (auto sigmoid = output.value.getDefiningOp<nn::SigmoidOp>())
    output.value = sigmoid.getInput();
  Tensor isRight = compare(Predicate::EQ, compare(Predicate::GT, output, 0),
                           compare(Predicate::GT, labels, 0.5));
  return {reduceAll(Reduction::Mean, softplus(output) - labels * output),
          reduceAll(Reduction::Mean, cast(isRight, Element::F32))};
}

void addLossRules(Rules &rules) {
  rules["NegativeLogLikelihoodLoss"] = [](const Call &call) {
    return classify(call, [&](Tensor labels) {
      return -gather(moveAxis(call[0], 1, -1), labels, -1, labels.rank());
    });
  };
  rules["SoftmaxCrossEntropyLoss"] = [](const Call &call) {
    Tensor loss = classify(call, [&](Tensor labels) {
      return crossEntropy(moveAxis(call[0], 1, -1), labels);
    });
    return Results{loss, call.emitter.make<nn::LogSoftmaxOp>(
                             call[0].shape(), Element::F32, call[0].value, 1)};
  };
}

} // namespace epl::onnx
