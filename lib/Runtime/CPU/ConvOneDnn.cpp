// Convolutions through oneDNN. Images stay channels-last, and the filter is
// reordered in scratch to whatever layout the primitive likes.

#include "Conv.h"

#include "OneDnn.h"

#include <algorithm>
#include <cstring>

namespace epl::runtime::cpu {
namespace {

using dnnl::memory;

memory::dims collect(const Window &window, int64_t Axis::*field,
                     memory::dims dims = {}) {
  for (const Axis &axis : window.spatialAxes())
    dims.push_back(axis.*field);
  return dims;
}

memory::desc describeImage(const Window &window, int64_t channels,
                           int64_t Axis::*size) {
  using Tag = memory::format_tag;
  constexpr std::array tags = {Tag::nwc, Tag::nhwc, Tag::ndhwc};
  return {collect(window, size, {window.images, channels}),
          memory::data_type::f32, tags[window.rank - 1]};
}

memory::desc describeFilter(const Conv &conv) {
  memory::dims dims = collect(conv.window, &Axis::taps,
                              {conv.window.outputChannels / conv.groups,
                               conv.window.inputChannels / conv.groups});
  if (conv.groups > 1)
    dims.insert(dims.begin(), conv.groups);
  memory::dims strides(dims.size(), 1);
  for (size_t dim = dims.size() - 1; dim > 0; --dim)
    strides[dim - 1] = strides[dim] * dims[dim];
  return {dims, memory::data_type::f32, strides};
}

dnnl::primitive_desc describePass(const Conv &conv, const memory::desc &input,
                                  const memory::desc &output) {
  const Window &window = conv.window;
  memory::desc filter(describeFilter(conv).get_dims(), memory::data_type::f32,
                      memory::format_tag::any);
  memory::dims strides = collect(window, &Axis::stride);
  memory::dims low = collect(window, &Axis::low);
  memory::dims high = collect(window, &Axis::high);
  // oneDNN counts the gaps between taps.
  memory::dims gaps = collect(window, &Axis::dilation);
  for (int64_t &gap : gaps)
    --gap;

  constexpr auto direct = dnnl::algorithm::convolution_direct;
  dnnl::convolution_forward::primitive_desc forward(
      engine(), dnnl::prop_kind::forward_training, direct, input, filter,
      output, strides, gaps, low, high, primitiveAttributes());
  if (conv.pass == ConvPass::Forward)
    return forward;
  if (conv.pass == ConvPass::InputGrad)
    return dnnl::convolution_backward_data::primitive_desc(
        engine(), direct, input, filter, output, strides, gaps, low, high,
        forward, primitiveAttributes());
  dnnl::convolution_backward_weights::primitive_desc pass(
      engine(), direct, input, filter, output, strides, gaps, low, high,
      forward, primitiveAttributes());
  // oneDNN's 1x1 kernel can hang its threads on a strided image whose channels
  // do not fill whole vectors.
  bool isRisky = std::ranges::max(strides) > 1 &&
                 window.inputChannels / conv.groups % 16 != 0;
  while (isRisky && std::strstr(pass.impl_info_str(), "1x1") != nullptr)
    require(pass.next_impl(), "oneDNN has no safe filter gradient for it");
  return pass;
}

class OneDnnConv final : public LibraryCall {
public:
  explicit OneDnnConv(const Conv &conv) : stream(engine()) {
    const Window &window = conv.window;
    memory input = inArena(
        describeImage(window, window.inputChannels, &Axis::input), conv.input);
    memory output =
        inArena(describeImage(window, window.outputChannels, &Axis::output),
                conv.output);
    memory filter = inArena(describeFilter(conv), conv.filter);
    dnnl::primitive_desc pass =
        describePass(conv, input.get_desc(), output.get_desc());

    if (conv.pass == ConvPass::FilterGrad) {
      memory blocked = inScratch(pass.diff_weights_desc(0));
      addStep(pass, {{DNNL_ARG_SRC, input},
                     {DNNL_ARG_DIFF_DST, output},
                     {DNNL_ARG_DIFF_WEIGHTS, blocked}});
      addReorder(blocked, filter);
      return;
    }
    memory blocked = inScratch(pass.weights_desc(0));
    addReorder(filter, blocked);
    bool forward = conv.pass == ConvPass::Forward;
    addStep(pass, {{forward ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC, input},
                   {forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, output},
                   {DNNL_ARG_WEIGHTS, blocked}});
  }

  size_t scratchBytes() const override { return layout.bytes(); }

  void run(std::byte *arena, std::byte *scratch) override {
    for (const Buffer &buffer : buffers)
      buffer.handle.set_data_handle((buffer.isScratch ? scratch : arena) +
                                    buffer.offset);
    for (const Step &step : steps)
      step.primitive.execute(stream, step.arguments);
    stream.wait();
  }

private:
  using Arguments = std::unordered_map<int, memory>;

  struct Buffer {
    memory handle;
    int64_t offset;
    bool isScratch;
  };

  struct Step {
    dnnl::primitive primitive;
    Arguments arguments;
  };

  memory inArena(const memory::desc &desc, int64_t offset) {
    buffers.push_back({memory(desc, engine(), nullptr), offset, false});
    return buffers.back().handle;
  }

  memory inScratch(const memory::desc &desc) {
    int64_t offset = layout.addBytes(static_cast<int64_t>(desc.get_size()));
    buffers.push_back({memory(desc, engine(), nullptr), offset, true});
    return buffers.back().handle;
  }

  void addStep(const dnnl::primitive_desc_base &desc, Arguments arguments) {
    if (desc.scratchpad_desc().get_size() > 0)
      arguments.emplace(DNNL_ARG_SCRATCHPAD, inScratch(desc.scratchpad_desc()));
    steps.push_back({dnnl::primitive(desc.get()), std::move(arguments)});
  }

  void addReorder(const memory &from, const memory &to) {
    addStep(dnnl::reorder::primitive_desc(from, to, primitiveAttributes()),
            {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  }

  dnnl::stream stream;
  ScratchLayout layout;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
};

} // namespace

std::unique_ptr<LibraryCall> prepareOneDnnConv(const Conv &conv) {
  return std::make_unique<OneDnnConv>(conv);
}

} // namespace epl::runtime::cpu
