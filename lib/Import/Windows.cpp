// Convolution and pooling.

#include "Converter.h"

namespace epl::onnx {
namespace {

/// Where a node's windows lie in the spatial axes of an image.
struct Placing {
  Placing(const Call &call, Dims window)
      : window(window), mode(call.choice("auto_pad", {"NOTSET", "SAME_UPPER",
                                                      "SAME_LOWER", "VALID"})) {
    size_t spatial = window.size();
    strides = call.integers("strides", Shape(spatial, 1));
    dilations = call.integers("dilations", Shape(spatial, 1));
    Shape pads = call.integers("pads", Shape(2 * spatial, 0));
    auto fit = [](Dims numbers, size_t count, int64_t least) {
      return numbers.size() == count && llvm::all_of(numbers, [&](int64_t n) {
               return n >= least && n < 1 << 20;
             });
    };
    if (call[0].rank() != std::ssize(window) + 2 || !fit(window, spatial, 1) ||
        !fit(strides, spatial, 1) || !fit(dilations, spatial, 1) ||
        !fit(pads, 2 * spatial, 0))
      fail("its window, strides, dilations and pads do not fit an image of "
           "shape ",
           describe(call[0].shape()));
    low.assign(pads.begin(), pads.begin() + spatial);
    high.assign(pads.begin() + spatial, pads.end());
  }

  bool isSame() const { return mode.starts_with("SAME"); }
  int64_t reach(size_t axis) const {
    return (window[axis] - 1) * dilations[axis] + 1;
  }
  void sharePadding(size_t axis, int64_t total) {
    low[axis] =
        llvm::divideFloorSigned(mode == "SAME_UPPER" ? total : total + 1, 2);
    high[axis] = total - low[axis];
  }

  /// The shape of the result of sliding over `image`. Settles the padding.
  Shape slide(Tensor image, int64_t channels, bool roundsUp = false) {
    Shape shape{image.size(0), channels};
    for (size_t axis = 0; axis < window.size(); ++axis) {
      int64_t size = image.size(axis + 2), stride = strides[axis];
      if (isSame())
        sharePadding(axis,
                     std::max<int64_t>(
                         (size - 1) / stride * stride + reach(axis) - size, 0));
      int64_t room = size + low[axis] + high[axis] - reach(axis);
      int64_t last = llvm::divideFloorSigned(room, stride);
      // A last window that starts in the padding does not count.
      if (roundsUp && room % stride != 0 &&
          (last + 1) * stride < size + low[axis])
        ++last;
      if (last < 0)
        fail("its window is larger than the image ", describe(image.shape()));
      shape.push_back(last + 1);
    }
    return shape;
  }

  Shape window, strides, dilations, low, high;
  std::string mode;
};

Shape windowOf(Tensor filter) {
  filter.axis(2);
  return Shape(Dims(filter.shape()).drop_front(2));
}

Tensor withBias(const Call &call, Tensor x) {
  return call.optional(2) ? x + along(call[2], 1, x.rank()) : x;
}

Results convolve(const Call &call) {
  Placing p(call, windowOf(call[1]));
  Shape shape = p.slide(call[0], call[1].size(0));
  return withBias(call, call.emitter.make<nn::ConvOp>(
                            shape, Element::F32, call[0].value, call[1].value,
                            p.strides, p.dilations, p.low, p.high,
                            call.integer("group", 1)));
}

Results convolveTransposed(const Call &call) {
  Tensor x = call[0], filter = call[1];
  Placing p(call, windowOf(filter));
  size_t spatial = p.window.size();
  int64_t groups = call.integer("group", 1);
  Shape extra = call.integers("output_padding", Shape(spatial, 0));
  Shape wanted = call.integers("output_shape");
  if (extra.size() != spatial || (!wanted.empty() && wanted.size() < spatial) ||
      groups < 1 || groups > x.size(1))
    fail("its groups, output_padding or output_shape do not fit the image");
  countElements(Dims(extra).vec());
  countElements(Dims(wanted).vec());
  // The whole result first, since its padding may be negative.
  Shape whole{x.size(0), filter.size(1) * groups}, none(spatial, 0);
  for (size_t axis = 0; axis < spatial; ++axis)
    whole.push_back((x.size(axis + 2) - 1) * p.strides[axis] + p.reach(axis));
  Tensor result = call.emitter.make<nn::ConvInputGradOp>(
      whole, Element::F32, x.value, filter.value, p.strides, p.dilations, none,
      none, groups);
  for (size_t axis = 0; axis < spatial; ++axis) {
    int64_t size = whole[axis + 2] + extra[axis];
    if (!wanted.empty()) {
      p.sharePadding(
          axis,
          std::max<int64_t>(size - Dims(wanted).take_back(spatial)[axis], 0));
      size = std::max(size, Dims(wanted).take_back(spatial)[axis]);
    } else if (p.isSame()) {
      p.sharePadding(axis, std::max<int64_t>(
                               size - x.size(axis + 2) * p.strides[axis], 0));
    }
    Tensor zeros = call.emitter.filled(
        0, Element::F32,
        resized(result.shape(), axis + 2, size - whole[axis + 2]));
    result = slice(concat({result, zeros}, axis + 2), axis + 2, p.low[axis],
                   size - p.low[axis] - p.high[axis]);
  }
  return withBias(call, result);
}

Tensor pool(Tensor x, nn::PoolKind kind, const Placing &p, Dims shape) {
  Shape high = p.high;
  for (size_t axis = 0; axis < high.size(); ++axis)
    high[axis] = std::max(high[axis], (shape[axis + 2] - 1) * p.strides[axis] +
                                          p.reach(axis) - x.size(axis + 2) -
                                          p.low[axis]);
  return x.emitter->make<nn::PoolOp>(shape, Element::F32, kind, x.value,
                                     p.window, p.strides, p.dilations, p.low,
                                     high);
}

/// How many elements each window along one axis averages.
std::vector<double> countCovered(const Placing &p, size_t axis, int64_t size,
                                 int64_t windows, bool countsPadding) {
  int64_t first = countsPadding ? -p.low[axis] : 0;
  int64_t end = countsPadding ? size + p.high[axis] : size;
  std::vector<double> counts(windows);
  for (int64_t i = 0; i < windows; ++i)
    for (int64_t tap = 0; tap < p.window[axis]; ++tap) {
      int64_t place =
          i * p.strides[axis] + tap * p.dilations[axis] - p.low[axis];
      counts[i] += place >= first && place < end ? 1 : 0;
    }
  return counts;
}

Results poolRule(const Call &call) {
  Tensor x = call[0];
  Placing p(call, call.integers("kernel_shape"));
  Shape shape = p.slide(x, x.size(1), call.integer("ceil_mode", 0) != 0);
  if (call.node.operation == "MaxPool")
    return cast(pool(cast(x, Element::F32), nn::PoolKind::Max, p, shape),
                x.element());
  Tensor divisor = call.emitter.filled(1, Element::F32);
  Tensor sums = pool(x, nn::PoolKind::Sum, p, shape);
  for (size_t axis = 0; axis < p.window.size(); ++axis) {
    std::vector<double> counts =
        countCovered(p, axis, x.size(axis + 2), shape[axis + 2],
                     call.integer("count_include_pad", 0) != 0);
    divisor = divisor * along(call.emitter.reals(counts), axis + 2, x.rank());
  }
  return sums / divisor;
}

template <Reduction kind>
Results poolGlobally(const Call &call) {
  call[0].axis(1);
  return reduce(kind, call[0], nn::otherDims(call[0].rank(), {0, 1}), true);
}

/// Divides by the energy of the neighbouring channels.
Results normalizeLocally(const Call &call) {
  Tensor x = call[0];
  int64_t size = call.integer("size");
  if (size < 1)
    fail("its size must be positive");
  Shape flat{x.size(0), 1, x.size(1), interpreter::product(windowOf(x))};
  Tensor sums = call.emitter.make<nn::PoolOp>(
      flat, Element::F32, nn::PoolKind::Sum, reshape(x * x, flat).value,
      Dims{size, 1}, Dims{1, 1}, Dims{1, 1}, Dims{(size - 1) / 2, 0},
      Dims{size / 2, 0});
  double alpha = call.real("alpha", 1e-4) / static_cast<double>(size);
  return x / binary<nn::PowOp>(reshape(sums, x.shape()) * alpha +
                                   call.real("bias", 1),
                               call.real("beta", 0.75));
}

} // namespace

void addWindowRules(Rules &rules) {
  rules.insert({{"AveragePool", poolRule},
                {"Conv", convolve},
                {"ConvTranspose", convolveTransposed},
                {"GlobalAveragePool", poolGlobally<Reduction::Mean>},
                {"GlobalMaxPool", poolGlobally<Reduction::Max>},
                {"LRN", normalizeLocally},
                {"MaxPool", poolRule}});
}

} // namespace epl::onnx
