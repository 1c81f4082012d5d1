// Convolution and pooling, with their gradients.

#include "Frame.h"

#include <limits>

using namespace mlir;

namespace epl::interpreter {
namespace {

/// Within one channel, position `output` sees position `image` through element
/// `window` of its window.
struct Tap {
  int64_t output;
  int64_t window;
  int64_t image;
};

ArrayRef<int64_t> spatial(const Tensor &tensor) {
  return tensor.shape().drop_front(2);
}

/// All taps that miss the padding. Those of one output are in row-major order.
template <typename Op>
std::vector<Tap> findTaps(Op op, ArrayRef<int64_t> image,
                          ArrayRef<int64_t> window, ArrayRef<int64_t> output) {
  std::vector<Tap> taps = {{0, 0, 0}};
  for (size_t dim = 0; dim < image.size(); ++dim) {
    int64_t stride = op.getStrides()[dim];
    int64_t dilation = op.getDilations()[dim];
    int64_t low = op.getLow()[dim];
    std::vector<Tap> longer;
    for (Tap tap : taps)
      for (int64_t k = 0; k < window[dim]; ++k)
        for (int64_t i = 0; i < output[dim]; ++i) {
          int64_t at = i * stride + k * dilation - low;
          if (at >= 0 && at < image[dim])
            longer.push_back({tap.output * output[dim] + i,
                              tap.window * window[dim] + k,
                              tap.image * image[dim] + at});
        }
    taps = std::move(longer);
  }
  return taps;
}

/// Calls `visit(image offset, filter offset, output offset)` for each term of a
/// convolution. Its two gradients sum the same terms into the other tensors.
template <typename Op, typename Visit>
void forEachTerm(Op op, const Tensor &image, const Tensor &filter,
                 const Tensor &output, Visit visit) {
  std::vector<Tap> taps =
      findTaps(op, spatial(image), spatial(filter), spatial(output));
  int64_t channels = image.shape()[1];
  int64_t features = filter.shape()[0];
  int64_t groupChannels = filter.shape()[1];
  int64_t groupFeatures = features / static_cast<int64_t>(op.getGroups());
  int64_t imageArea = product(spatial(image));
  int64_t filterArea = product(spatial(filter));
  int64_t outputArea = product(spatial(output));
  for (int64_t n = 0; n < image.shape()[0]; ++n)
    for (int64_t o = 0; o < features; ++o)
      for (int64_t c = 0; c < groupChannels; ++c) {
        int64_t channel = o / groupFeatures * groupChannels + c;
        int64_t x = (n * channels + channel) * imageArea;
        int64_t w = (o * groupChannels + c) * filterArea;
        int64_t y = (n * features + o) * outputArea;
        for (Tap tap : taps)
          visit(x + tap.image, w + tap.window, y + tap.output);
      }
}

void run(nn::ConvOp op, Frame &frame) {
  const Tensor &image = frame[op.getLhs()];
  const Tensor &filter = frame[op.getRhs()];
  Tensor &output = frame.define(op);
  forEachTerm(op, image, filter, output, [&](int64_t x, int64_t w, int64_t y) {
    output.reals[y] += image.reals[x] * filter.reals[w];
  });
}

void run(nn::ConvInputGradOp op, Frame &frame) {
  const Tensor &output = frame[op.getLhs()];
  const Tensor &filter = frame[op.getRhs()];
  Tensor &image = frame.define(op);
  forEachTerm(op, image, filter, output, [&](int64_t x, int64_t w, int64_t y) {
    image.reals[x] += output.reals[y] * filter.reals[w];
  });
}

void run(nn::ConvFilterGradOp op, Frame &frame) {
  const Tensor &image = frame[op.getLhs()];
  const Tensor &output = frame[op.getRhs()];
  Tensor &filter = frame.define(op);
  forEachTerm(op, image, filter, output, [&](int64_t x, int64_t w, int64_t y) {
    filter.reals[w] += image.reals[x] * output.reals[y];
  });
}

/// Calls `visit(image offset, output offset)` for each element that a pooling
/// passes on: all of a window for a sum, and one for a maximum.
template <typename Op, typename Visit>
void forEachPooled(Op op, const Tensor &image, const Tensor &output,
                   Visit visit) {
  int64_t imageArea = product(spatial(image));
  int64_t outputArea = product(spatial(output));
  std::vector<Offsets> windows(outputArea);
  for (Tap tap : findTaps(op, spatial(image), op.getWindow(), spatial(output)))
    windows[tap.output].push_back(tap.image);

  bool isSum = op.getKind() == nn::PoolKind::Sum;
  for (int64_t y = 0; y < output.size(); ++y) {
    std::optional<int64_t> best;
    for (int64_t offset : windows[y % outputArea]) {
      int64_t x = y / outputArea * imageArea + offset;
      if (isSum)
        visit(x, y);
      else if (!best || beats(image.reals[x], image.reals[*best]))
        best = x;
    }
    if (best)
      visit(*best, y);
  }
}

void run(nn::PoolOp op, Frame &frame) {
  const Tensor &image = frame[op.getInput()];
  Tensor &output = frame.define(op);
  bool isSum = op.getKind() == nn::PoolKind::Sum;
  // Dilation can leave a window with nothing but padding.
  if (!isSum)
    std::ranges::fill(output.reals, -std::numeric_limits<double>::infinity());
  forEachPooled(op, image, output, [&](int64_t x, int64_t y) {
    output.reals[y] = isSum ? output.reals[y] + image.reals[x] : image.reals[x];
  });
}

void run(nn::PoolGradOp op, Frame &frame) {
  const Tensor &grad = frame[op.getGrad()];
  Tensor &result = frame.define(op);
  forEachPooled(op, frame[op.getInput()], grad, [&](int64_t x, int64_t y) {
    result.reals[x] += grad.reals[y];
  });
}

} // namespace

bool runWindow(Operation *op, Frame &frame) {
  return dispatch<nn::ConvOp, nn::ConvInputGradOp, nn::ConvFilterGradOp,
                  nn::PoolOp, nn::PoolGradOp>(
      op, [&](auto typed) { run(typed, frame); });
}

} // namespace epl::interpreter
