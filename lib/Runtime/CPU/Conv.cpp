// Checks a convolution and chooses its algorithm.

#include "Conv.h"
#include "LibraryCalls.h"

#include <nlohmann/json.hpp>

namespace epl::runtime::cpu {
namespace {

std::unique_ptr<LibraryCall> prepare(ConvPass pass, const View &input,
                                     const View &filter, const View &output,
                                     const nlohmann::json &attributes) {
  require(filter.shape.size() > 2, "the filter needs a spatial dimension");
  Conv conv{
      pass,
      Window(input, output, std::span(filter.shape).subspan(2), attributes),
      attributes.at("groups").get<int64_t>(),
      input.offset,
      filter.offset,
      output.offset};
  require(conv.groups > 0 && filter.shape[0] % conv.groups == 0 &&
              filter.shape[0] == conv.window.outputChannels &&
              filter.shape[1] * conv.groups == conv.window.inputChannels,
          "the filter does not fit the channels and groups");
  if (auto routine = prepareWinogradConv(conv))
    return routine;
  if (auto routine = prepareDirectConv(conv))
    return routine;
  return prepareOneDnnConv(conv);
}

} // namespace

std::unique_ptr<LibraryCall> prepareConv(const Call &call) {
  call.requireCounts(2, 1);
  return prepare(ConvPass::Forward, call.inputs[0], call.inputs[1],
                 call.outputs[0], call.attributes);
}

std::unique_ptr<LibraryCall> prepareConvInputGrad(const Call &call) {
  call.requireCounts(2, 1);
  return prepare(ConvPass::InputGrad, call.outputs[0], call.inputs[1],
                 call.inputs[0], call.attributes);
}

std::unique_ptr<LibraryCall> prepareConvFilterGrad(const Call &call) {
  call.requireCounts(2, 1);
  return prepare(ConvPass::FilterGrad, call.inputs[0], call.outputs[0],
                 call.inputs[1], call.attributes);
}

} // namespace epl::runtime::cpu
