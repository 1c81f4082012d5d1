// Convolutions and their gradients, through cuDNN.

#include "CUDA/Cudnn.h"
#include "CUDA/LibraryCalls.h"
#include "Support/Messages.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

namespace epl::runtime::cuda {
namespace {

constexpr float one = 1, zero = 0;

std::vector<size_t> channelsLast(const Shape &shape) {
  std::vector<size_t> order{0};
  for (size_t dim = 2; dim < shape.size(); ++dim)
    order.push_back(dim);
  order.push_back(1);
  return order;
}

/// cuDNN takes two spatial dimensions or three.
std::vector<int> withTwoAxes(const Shape &list, size_t leading, int filler) {
  std::vector<int> ints(list.begin(), list.end());
  if (ints.size() == leading + 1)
    ints.push_back(filler);
  return ints;
}

cudnnDataType_t dataTypeOf(const Operand &operand) {
  if (operand.type == ElementType::F32)
    return CUDNN_DATA_FLOAT;
  return operand.type == ElementType::F16 ? CUDNN_DATA_HALF
                                          : CUDNN_DATA_BFLOAT16;
}

Owned<cudnnTensorDescriptor_t> describeImage(const Operand &image) {
  if (elementCount(image.shape) > INT32_MAX)
    fail("cuDNN takes up to ", INT32_MAX, " elements, not ",
         toString(image.shape), "; use micro-batches");
  cudnnTensorDescriptor_t raw = nullptr;
  EPL_CALL(Dnn, cudnnCreateTensorDescriptor, &raw);
  Owned<cudnnTensorDescriptor_t> owned(
      raw, EPL_FIND(Dnn, cudnnDestroyTensorDescriptor));
  std::vector<int> shape = withTwoAxes(image.shape, 2, 1);
  EPL_CALL(Dnn, cudnnSetTensorNdDescriptorEx, raw, CUDNN_TENSOR_NHWC,
           dataTypeOf(image), shape.size(), shape.data());
  return owned;
}

Owned<cudnnFilterDescriptor_t> describeFilter(const Operand &filter) {
  cudnnFilterDescriptor_t raw = nullptr;
  EPL_CALL(Dnn, cudnnCreateFilterDescriptor, &raw);
  Owned<cudnnFilterDescriptor_t> owned(
      raw, EPL_FIND(Dnn, cudnnDestroyFilterDescriptor));
  std::vector<int> shape = withTwoAxes(filter.shape, 2, 1);
  EPL_CALL(Dnn, cudnnSetFilterNdDescriptor, raw, dataTypeOf(filter),
           CUDNN_TENSOR_NHWC, shape.size(), shape.data());
  return owned;
}

bool isExact(const Call &call) {
  return call.inputs.front().type == ElementType::F32 &&
         !call.handles.allowsTf32;
}

Owned<cudnnConvolutionDescriptor_t> describeWindow(const Call &call,
                                                   const Shape &padding) {
  cudnnConvolutionDescriptor_t raw = nullptr;
  EPL_CALL(Dnn, cudnnCreateConvolutionDescriptor, &raw);
  Owned<cudnnConvolutionDescriptor_t> owned(
      raw, EPL_FIND(Dnn, cudnnDestroyConvolutionDescriptor));
  std::vector<int> pads = withTwoAxes(padding, 0, 0);
  std::vector<int> strides = withTwoAxes(call.attributes.at("strides"), 0, 1);
  std::vector<int> gaps = withTwoAxes(call.attributes.at("dilations"), 0, 1);
  EPL_CALL(Dnn, cudnnSetConvolutionNdDescriptor, raw, pads.size(), pads.data(),
           strides.data(), gaps.data(), CUDNN_CROSS_CORRELATION,
           CUDNN_DATA_FLOAT);
  EPL_CALL(Dnn, cudnnSetConvolutionGroupCount, raw,
           call.attributes.at("groups").get<int>());
  // cuDNN's default would round f32 to TF32.
  EPL_CALL(Dnn, cudnnSetConvolutionMathType, raw,
           isExact(call) ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH);
  return owned;
}

/// A tensor and its descriptor.
template <typename Descriptor>
struct Described {
  Owned<Descriptor> descriptor;
  std::byte *data;
};

void noteUnorderedSums(const Call &call) {
  if (static bool isTold = false; !std::exchange(isTold, true))
    printNote(concat("cuDNN has no deterministic algorithm that fits a ",
                     call.routine, " of ", toString(call.inputs[0].shape),
                     ", so two runs may differ in their last bits"));
}

/// cuDNN's three directions have the same three functions, on the descriptors
/// of two inputs and a result. Takes the algorithm that it ranks best among
/// those that fit and give the same bits in every run.
template <typename Ranking, typename First, typename Second, typename Result>
void addDirection(Call &call, const Owned<cudnnConvolutionDescriptor_t> &window,
                  const First &first, const Second &second,
                  const Result &result, auto *rank, auto *measure, auto *run) {
  cudnnHandle_t dnn = dnnOf(call.handles);
  std::array<Ranking, 16> all{};
  int count = 0;
  check(rank(dnn, first.descriptor.get(), second.descriptor.get(), window.get(),
             result.descriptor.get(), all.size(), &count, all.data()),
        "ranking its algorithms");
  std::span ranked = std::span(all).first(count);
  std::ranges::stable_partition(ranked, [](const Ranking &each) {
    return each.determinism == CUDNN_DETERMINISTIC;
  });
  std::string refusal;
  std::optional<size_t> minBytes;
  for (const Ranking &choice : ranked) {
    if (choice.status != CUDNN_STATUS_SUCCESS) {
      if (refusal.empty())
        refusal = explain(choice.status);
      continue;
    }
    // An algorithm is ranked together with its kind of arithmetic.
    if (!isExact(call))
      EPL_CALL(Dnn, cudnnSetConvolutionMathType, window.get(), choice.mathType);
    size_t bytes = 0;
    if (cudnnStatus_t status =
            measure(dnn, first.descriptor.get(), second.descriptor.get(),
                    window.get(), result.descriptor.get(), choice.algo, &bytes);
        status != CUDNN_STATUS_SUCCESS) {
      refusal = explain(status);
      continue;
    }
    if (std::cmp_greater(bytes, call.spareBytes())) {
      minBytes = std::min(bytes, minBytes.value_or(bytes));
      continue;
    }
    if (choice.determinism != CUDNN_DETERMINISTIC)
      noteUnorderedSums(call);
    std::byte *workspace = call.temporary(static_cast<int64_t>(bytes));
    call.steps.emplace_back([=] {
      check(run(dnn, &one, first.descriptor.get(), first.data,
                second.descriptor.get(), second.data, window.get(), choice.algo,
                workspace, bytes, &zero, result.descriptor.get(), result.data),
            "a convolution");
    });
    return;
  }
  if (minBytes)
    fail("cuDNN needs ", *minBytes, " bytes of workspace for it, but only ",
         call.spareBytes(), " are left of what the compiler gave it");
  fail("cuDNN has no algorithm for it", refusal.empty() ? "" : ": ", refusal);
}

/// Where cuDNN finds or leaves an operand: channels-last, of the inputs' type,
/// aligned, and with whatever padding cuDNN cannot add.
class Staged {
public:
  Staged(Call &call, const Operand &original, bool isFilter,
         const Shape &low = {}, const Shape &high = {})
      : whole(original), original(original), inner(original) {
    Shape shape = original.shape;
    for (size_t dim = 0; dim < low.size(); ++dim)
      shape[dim + 2] += low[dim] + high[dim];
    bool fits = !isFilter || shape[1] == 1 ||
                elementCount(shape) == shape[0] * shape[1];
    if (fits && shape == original.shape &&
        original.type == call.inputs.front().type &&
        asDevicePointer(original.data) % 16 == 0)
      return;
    isApart = true;
    inner = whole =
        call.temporary(call.inputs.front().type, shape, channelsLast(shape));
    for (size_t dim = 0; dim < low.size(); ++dim)
      inner = inner.slice(dim + 2, low[dim], original.shape[dim + 2]);
  }

  void fill(Call &call) const {
    if (whole.shape != original.shape)
      call.clear(whole);
    if (isApart)
      call.copy(original, inner);
  }
  void drain(Call &call) const {
    if (isApart)
      call.copy(inner, original);
  }

  Operand whole;

private:
  Operand original, inner;
  bool isApart = false;
};

} // namespace

void addConvolution(Call &call) {
  bool makesImage = call.routine == "conv_input_grad";
  bool makesFilter = call.routine == "conv_filter_grad";
  const Operand &first = call.inputs.at(0), &second = call.inputs.at(1);
  const Operand &result = call.outputs.at(0);

  // cuDNN pads both ends alike.
  Shape low = call.attributes.at("low"), high = call.attributes.at("high");
  Shape padding(low.size());
  if (low == high) {
    padding = low;
    low = high = {};
  }
  Staged image(call, makesImage ? result : first, false, low, high);
  Staged filter(call, makesFilter ? result : second, true);
  Staged output(call, makesImage ? first : (makesFilter ? second : result),
                false);
  const Staged &made = makesImage ? image : (makesFilter ? filter : output);
  for (const Staged *operand : {&image, &filter, &output})
    if (operand != &made)
      operand->fill(call);

  Described<cudnnTensorDescriptor_t> x{describeImage(image.whole),
                                       image.whole.data};
  Described<cudnnTensorDescriptor_t> y{describeImage(output.whole),
                                       output.whole.data};
  Described<cudnnFilterDescriptor_t> w{describeFilter(filter.whole),
                                       filter.whole.data};
  Owned<cudnnConvolutionDescriptor_t> window = describeWindow(call, padding);
  if (makesImage)
    addDirection<cudnnConvolutionBwdDataAlgoPerf_t>(
        call, window, w, y, x,
        EPL_FIND(Dnn, cudnnGetConvolutionBackwardDataAlgorithm_v7),
        EPL_FIND(Dnn, cudnnGetConvolutionBackwardDataWorkspaceSize),
        EPL_FIND(Dnn, cudnnConvolutionBackwardData));
  else if (makesFilter)
    addDirection<cudnnConvolutionBwdFilterAlgoPerf_t>(
        call, window, x, y, w,
        EPL_FIND(Dnn, cudnnGetConvolutionBackwardFilterAlgorithm_v7),
        EPL_FIND(Dnn, cudnnGetConvolutionBackwardFilterWorkspaceSize),
        EPL_FIND(Dnn, cudnnConvolutionBackwardFilter));
  else
    addDirection<cudnnConvolutionFwdAlgoPerf_t>(
        call, window, x, w, y,
        EPL_FIND(Dnn, cudnnGetConvolutionForwardAlgorithm_v7),
        EPL_FIND(Dnn, cudnnGetConvolutionForwardWorkspaceSize),
        EPL_FIND(Dnn, cudnnConvolutionForward));
  made.drain(call);
}

} // namespace epl::runtime::cuda
