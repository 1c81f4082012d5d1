// The forward pass and the filter gradient as matmuls that read their windows
// straight from a padded copy of one image, through tables of offsets.

#include "BlockGemm.h"
#include "Conv.h"

#include <algorithm>

namespace epl::runtime::cpu {
namespace {

class DirectConv final : public LibraryCall {
public:
  explicit DirectConv(const Conv &conv)
      : conv(conv), inputs(conv.window.inputChannels),
        outputs(conv.window.outputChannels) {
    const auto &[depth, height, width] = conv.window.axes;
    auto padded = [](const Axis &axis) {
      return axis.low + axis.input + axis.high;
    };
    rowStride = padded(width) * inputs;
    planeStride = padded(height) * rowStride;
    paddedSize = padded(depth) * planeStride;
    pixelOffsets = offsets(&Axis::output, &Axis::stride);
    for (int64_t tap : offsets(&Axis::taps, &Axis::dilation))
      for (int64_t channel = 0; channel < inputs; ++channel)
        weightOffsets.push_back(tap + channel);
    weights = std::ssize(weightOffsets);

    paddedAt = workspace.add(paddedSize);
    filterAt = workspace.add(weights * outputs);
    gradientsAt = workspace.add(blockPixels * outputs);
  }

  size_t scratchBytes() const override { return threads * workspace.bytes(); }

  void run(std::byte *arena, std::byte *scratch) override {
    parallelFor(threads, threads, [&](int64_t part, int) {
      std::byte *local = scratch + part * workspace.bytes();
      std::fill_n(at(local, paddedAt), paddedSize, 0.0F);
      Range images = share(conv.window.images, part, threads);
      if (conv.pass == ConvPass::Forward)
        convolve(arena, local, images);
      else
        correlate(arena, local, images);
    });
    if (conv.pass == ConvPass::FilterGrad)
      parallelFor(threads, outputs / panelWidth, [&](int64_t panel, int) {
        writeFilter(arena, scratch, panel * panelWidth);
      });
  }

private:
  /// The pixels of one matmul, which keep its operands in the first cache.
  static constexpr int64_t blockPixels = 96;

  /// The offsets in the padded image of a grid of pixels.
  std::vector<int64_t> offsets(int64_t Axis::*count,
                               int64_t Axis::*step) const {
    const auto &[depth, height, width] = conv.window.axes;
    std::vector<int64_t> result;
    for (int64_t z = 0; z < depth.*count; ++z)
      for (int64_t y = 0; y < height.*count; ++y)
        for (int64_t x = 0; x < width.*count; ++x)
          result.push_back(z * depth.*step * planeStride +
                           y * height.*step * rowStride +
                           x * width.*step * inputs);
    return result;
  }

  /// A row for each tap and input channel, a column for each output channel.
  Panels filterIn(std::byte *local) const {
    return Panels::packed(at(local, filterAt), weights);
  }

  /// Calls `body(pixels, their outputs)` for the blocks of each image, once it
  /// has been copied inside the padding.
  template <typename Body>
  void forEachBlock(std::byte *arena, std::byte *local, Range images,
                    Body body) const {
    const auto &[depth, height, width] = conv.window.axes;
    int64_t pixels = std::ssize(pixelOffsets);
    int64_t rowSize = width.input * inputs;
    const float *row = at(arena, conv.input) +
                       images.begin * conv.window.inputPixels() * inputs;
    for (int64_t image = images.begin; image < images.end; ++image) {
      for (int64_t z = 0; z < depth.input; ++z)
        for (int64_t y = 0; y < height.input; ++y, row += rowSize)
          std::copy_n(row, rowSize,
                      at(local, paddedAt) + (z + depth.low) * planeStride +
                          (y + height.low) * rowStride + width.low * inputs);
      for (int64_t first = 0; first < pixels; first += blockPixels)
        body(Range{first, std::min(first + blockPixels, pixels)},
             at(arena, conv.output) + (image * pixels + first) * outputs);
    }
  }

  void convolve(std::byte *arena, std::byte *local, Range images) const {
    int64_t taps = conv.window.taps();
    Panels filter = filterIn(local);
    for (int64_t channel = 0; channel < inputs; ++channel)
      packTransposed(at(arena, conv.filter) + channel * taps, weights, outputs,
                     taps,
                     {filter.element(channel, 0), inputs * filter.rowStride,
                      filter.panelStride});
    forEachBlock(arena, local, images, [&](Range pixels, float *result) {
      multiplyBlocks({pixels.size(), outputs, weights},
                     GatheredBlock{at(local, paddedAt),
                                   &pixelOffsets[pixels.begin],
                                   weightOffsets.data()},
                     filter, Panels::rowMajor(result, outputs), Update::Assign);
    });
  }

  void correlate(std::byte *arena, std::byte *local, Range images) const {
    std::fill_n(at(local, filterAt), weights * outputs, 0.0F);
    auto gradients = Panels::packed(at(local, gradientsAt), blockPixels);
    forEachBlock(arena, local, images,
                 [&](Range pixels, const float *incoming) {
                   pack(incoming, outputs, pixels.size(), outputs, gradients);
                   multiplyBlocks({weights, outputs, pixels.size()},
                                  GatheredBlock{at(local, paddedAt),
                                                weightOffsets.data(),
                                                &pixelOffsets[pixels.begin]},
                                  gradients, filterIn(local), Update::Add);
                 });
  }

  /// Sums the threads' gradients for the panel of output channels from `first`
  /// on.
  void writeFilter(std::byte *arena, std::byte *scratch, int64_t first) const {
    float *sums = filterIn(scratch).element(0, first);
    for (int64_t part = 1; part < threads; ++part)
      std::transform(
          sums, sums + weights * panelWidth,
          filterIn(scratch + part * workspace.bytes()).element(0, first), sums,
          std::plus());
    int64_t taps = conv.window.taps();
    float *result = at(arena, conv.filter) + first * weights;
    for (int64_t channel = 0; channel < inputs; ++channel)
      for (int64_t lane = 0; lane < panelWidth; ++lane)
        for (int64_t tap = 0; tap < taps; ++tap)
          result[lane * weights + channel * taps + tap] =
              sums[(tap * inputs + channel) * panelWidth + lane];
  }

  Conv conv;
  int64_t inputs, outputs; // channels
  int64_t weights = 0;     // per output channel
  int64_t rowStride = 0, planeStride = 0, paddedSize = 0;
  std::vector<int64_t> pixelOffsets, weightOffsets;
  int threads = omp_get_max_threads();
  ScratchLayout workspace; // of one thread
  int64_t paddedAt = 0, filterAt = 0, gradientsAt = 0;
};

} // namespace

std::unique_ptr<LibraryCall> prepareDirectConv(const Conv &conv) {
  const Window &window = conv.window;
  // oneDNN is as fast on pointwise filters, and forward over many channels.
  bool isFaster = conv.pass == ConvPass::Forward
                      ? window.inputChannels < panelWidth
                      : conv.pass == ConvPass::FilterGrad && window.taps() > 1;
  if (!isFaster || conv.groups != 1 ||
      window.outputChannels % panelWidth != 0 ||
      window.images < omp_get_max_threads())
    return nullptr;
  return std::make_unique<DirectConv>(conv);
}

} // namespace epl::runtime::cpu
