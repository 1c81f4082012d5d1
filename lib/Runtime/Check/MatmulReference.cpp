// Matmuls and their epilogues, an element at a time.

#include "Check/Trial.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <numbers>

namespace epl::runtime::check {

static double gelu(double x) {
  double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  return x * (1 + std::tanh(inner)) / 2;
}

static double geluSlope(double x) {
  constexpr double step = 1e-5;
  return (gelu(x + step) - gelu(x - step)) / (2 * step);
}

/// Gives 8-bit factors values of three bits, and returns the product of their
/// scales.
static double prepareFp8(Trial &trial) {
  for (size_t factor : {0, 1})
    trial.inputs[factor].rule = [old =
                                     trial.inputs[factor].rule](int64_t place) {
      return std::trunc(8 * old(place)) / 8;
    };
  trial.inputs.at(2).set({}, 0.25);
  trial.inputs.at(3).set({}, 8);
  return 2;
}

void expectMatmul(Trial &trial) {
  Operand &a = trial.inputs.at(0);
  const Operand &b = trial.inputs.at(1);
  int64_t depth = a.view.shape.back();
  double scale = 1;
  if (trial.attributes.contains("fp8_formats"))
    scale = prepareFp8(trial);
  else // The sums then lie where an activation bends.
    a.scale(3 / std::sqrt(depth));
  bool adds = trial.attributes.value("adds", false);
  bool hasBias = trial.attributes.value("has_bias", false);
  std::string epilogue = trial.attributes.value("epilogue", "none");

  auto linear = [&](const Shape &index) {
    Sum sum;
    Shape left = index, right = index;
    for (int64_t k = 0; k < depth; ++k) {
      left.back() = right[right.size() - 2] = k;
      sum.add(scale * a.at(left) * b.at(right));
    }
    if (adds)
      sum.add(trial.outputs[0].at(index));
    if (hasBias)
      sum.add(trial.inputs[2].at({index.back()}));
    return sum;
  };
  trial.sample(0, [&](const Shape &index) {
    Sum sum = linear(index);
    if (epilogue == "relu")
      sum.value = std::max(sum.value, 0.0);
    else if (epilogue == "gelu")
      sum.value = gelu(sum.value);
    else if (epilogue == "gelu_grad")
      sum.value *= geluSlope(trial.inputs.back().at(index));
    return sum;
  });
  if (trial.outputs.size() > 1)
    trial.sample(1, linear);
}

} // namespace epl::runtime::check
