// Finds a library call by name.

#include "LibraryCalls.h"
#include "Support.h"

#include <algorithm>
#include <map>
#include <string_view>

namespace epl::runtime {
namespace {

void requireWellFormed(const std::vector<View> &views) {
  for (const View &view : views) {
    cpu::require(view.shape.size() == view.strides.size(),
                 "each dimension needs one stride");
    cpu::require(
        std::ranges::all_of(view.shape, [](int64_t size) { return size > 0; }),
        "dimensions must be positive");
  }
}

} // namespace

void cpu::Call::requireCounts(size_t inputCount, size_t outputCount) const {
  if (inputs.size() != inputCount || outputs.size() != outputCount)
    throw std::runtime_error("expected " + std::to_string(inputCount) +
                             " inputs and " + std::to_string(outputCount) +
                             " outputs, got " + std::to_string(inputs.size()) +
                             " and " + std::to_string(outputs.size()));
}

std::unique_ptr<LibraryCall>
prepareCpuLibraryCall(const std::string &name, const std::vector<View> &inputs,
                      const std::vector<View> &outputs,
                      const nlohmann::json &attributes) {
  using Factory = std::unique_ptr<LibraryCall> (*)(const cpu::Call &);
  static const std::map<std::string_view, Factory> factories = {
      {"matmul", cpu::prepareMatmul},
      {"grouped_matmul", cpu::prepareGroupedMatmul},
      {"sort", cpu::prepareSort},
      {"conv", cpu::prepareConv},
      {"conv_input_grad", cpu::prepareConvInputGrad},
      {"conv_filter_grad", cpu::prepareConvFilterGrad},
      {"pool", cpu::preparePool},
      {"pool_grad", cpu::preparePoolGrad},
      {"attention", cpu::prepareAttention},
      {"attention_grad", cpu::prepareAttentionGrad},
  };
  auto found = factories.find(name);
  if (found == factories.end())
    throw std::runtime_error("there is no routine '" + name + "'");
  try {
    requireWellFormed(inputs);
    requireWellFormed(outputs);
    for (const std::vector<View> *views : {&inputs, &outputs})
      for (const View &view : *views)
        cpu::require(name == "matmul" || (view.type != ElementType::F16 &&
                                          view.type != ElementType::BF16),
                     "only products take 16-bit tensors");
    return found->second({inputs, outputs, attributes});
  } catch (const std::exception &error) {
    throw std::runtime_error("routine '" + name + "': " + error.what());
  }
}

} // namespace epl::runtime
