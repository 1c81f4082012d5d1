// Convolution, pooling and their gradients against naive references.

#include "Harness.h"

#include <gtest/gtest.h>

#include <cmath>
#include <optional>

namespace epl::runtime::test {
namespace {

struct Geometry {
  Index input, taps, strides, dilations, low, high;

  Index output() const {
    Index sizes;
    for (size_t dim = 0; dim < input.size(); ++dim) {
      int64_t span = (taps[dim] - 1) * dilations[dim] + 1;
      sizes.push_back(
          (input[dim] + low[dim] + high[dim] - span) / strides[dim] + 1);
    }
    return sizes;
  }

  /// Visits the taps of a window that are inside the image, and their pixels.
  void forEachTap(
      const Index &position,
      const std::function<void(const Index &, const Index &)> &visit) const {
    Index pixel(input.size());
    forEachIndex(taps, [&](const Index &tap) {
      for (size_t dim = 0; dim < input.size(); ++dim) {
        pixel[dim] =
            position[dim] * strides[dim] + tap[dim] * dilations[dim] - low[dim];
        if (pixel[dim] < 0 || pixel[dim] >= input[dim])
          return;
      }
      visit(tap, pixel);
    });
  }

  nlohmann::json attributes() const {
    return {{"strides", strides},
            {"dilations", dilations},
            {"low", low},
            {"high", high}};
  }
};

Geometry randomGeometry(Harness &harness) {
  Geometry geometry;
  int64_t rank = harness.between(1, 3);
  for (int64_t dim = 0; dim < rank; ++dim) {
    int64_t taps = harness.between(1, 6 - rank);
    int64_t dilation = harness.oneIn(4) ? 2 : 1;
    int64_t low = harness.between(0, harness.oneIn(6) ? taps + 1 : taps / 2);
    int64_t high = harness.between(0, harness.oneIn(6) ? taps + 1 : taps / 2);
    int64_t smallest = (taps - 1) * dilation + 1 - low - high;
    geometry.input.push_back(std::max<int64_t>(smallest, 1) +
                             harness.between(0, 16 / rank));
    geometry.taps.push_back(taps);
    geometry.strides.push_back(harness.oneIn(2) ? 1 : harness.between(2, 3));
    geometry.dilations.push_back(dilation);
    geometry.low.push_back(low);
    geometry.high.push_back(high);
  }
  return geometry;
}

/// `inputs` and `outputs` count the channels of one group.
void checkConv(Harness &harness, const Geometry &geometry, int64_t images,
               int64_t groups, int64_t inputs, int64_t outputs) {
  Index inputShape = join({images, groups * inputs}, geometry.input);
  Index outputShape = join({images, groups * outputs}, geometry.output());
  Index filterShape = join({groups * outputs, inputs}, geometry.taps);
  View x = harness.image(inputShape);
  View dx = harness.image(inputShape);
  View y = harness.image(outputShape);
  View dy = harness.image(outputShape);
  View w = harness.tensor(filterShape);
  View dw = harness.tensor(filterShape);
  forEachIndex(outputShape, [&](const Index &to) {
    double gradient = harness.value(dy, to);
    double &result = harness.expected(y, to);
    geometry.forEachTap(
        {to.begin() + 2, to.end()}, [&](const Index &tap, const Index &pixel) {
          Index from = join({to[0], to[1] / outputs * inputs}, pixel);
          Index weight = join({to[1], 0}, tap);
          const float *values = &harness.value(x, from);
          const float *weights = &harness.value(w, weight);
          double *valueGrads = &harness.expected(dx, from);
          double *weightGrads = &harness.expected(dw, weight);
          for (int64_t c = 0; c < inputs; ++c) {
            result += double{values[c]} * weights[c * w.strides[1]];
            valueGrads[c] += gradient * weights[c * w.strides[1]];
            weightGrads[c * w.strides[1]] += gradient * values[c];
          }
        });
  });
  nlohmann::json attributes = geometry.attributes();
  attributes["groups"] = groups;
  harness.check("conv", {x, w}, {y}, attributes);
  harness.check("conv_input_grad", {dy, w}, {dx}, attributes);
  harness.check("conv_filter_grad", {x, dy}, {dw}, attributes);
}

TEST(Conv, AnyGeometryAndGroups) {
  for (unsigned seed = 0; seed < 120 && !HasFailure(); ++seed) {
    Harness harness(seed);
    Geometry geometry = randomGeometry(harness);
    bool depthwise = harness.oneIn(5);
    auto channels = [&] { return depthwise ? 1 : harness.between(1, 11); };
    Index sizes = {harness.between(1, 3),
                   harness.between(1, depthwise ? 19 : 2), channels(),
                   channels()};
    checkConv(harness, geometry, sizes[0], sizes[1], sizes[2], sizes[3]);
  }
}

TEST(Conv, WholeVectorsOfOutputChannels) {
  for (unsigned seed = 0; seed < 60 && !HasFailure(); ++seed) {
    Harness harness(seed);
    Geometry geometry = randomGeometry(harness);
    Index sizes = {harness.between(1, 4),
                   harness.oneIn(3) ? 16 : harness.between(1, 4),
                   16 * harness.between(1, 2)};
    checkConv(harness, geometry, sizes[0], 1, sizes[1], sizes[2]);
  }
}

TEST(Conv, DenseSquareFilters) {
  for (unsigned seed = 0; seed < 8 && !HasFailure(); ++seed) {
    Harness harness(seed);
    int64_t taps = seed % 2 == 0 ? 3 : 5;
    auto pair = [&](int64_t low, int64_t high) {
      return Index{harness.between(low, high), harness.between(low, high)};
    };
    Geometry geometry{pair(11, 16), {taps, taps},  {1, 1},
                      {1, 1},       pair(0, taps), pair(0, taps)};
    Index channels = pair(1, 2);
    checkConv(harness, geometry, 5, 1, 16 * channels[0], 16 * channels[1]);
  }
}

void checkPool(Harness &harness, bool isMax) {
  Geometry geometry = randomGeometry(harness);
  Index leading = {harness.between(1, 3), harness.between(1, 45)};
  View x = harness.image(join(leading, geometry.input));
  View dx = harness.image(x.shape);
  View y = harness.image(join(leading, geometry.output()));
  View dy = harness.image(y.shape);
  // Few distinct values make ties. With one NaN, the winner is still defined.
  forEachIndex(x.shape, [&](const Index &index) {
    float &value = harness.value(x, index);
    value = isMax && harness.oneIn(10) ? -INFINITY : std::round(value * 3);
  });
  harness.value(x, Index(x.shape.size(), 0)) = NAN;

  forEachIndex(y.shape, [&](const Index &to) {
    double &result = harness.expected(y, to);
    result = isMax ? -HUGE_VAL : 0;
    std::optional<Index> winner;
    geometry.forEachTap(
        {to.begin() + 2, to.end()}, [&](const Index &, const Index &pixel) {
          Index from = join({to[0], to[1]}, pixel);
          float value = harness.value(x, from);
          if (!isMax) {
            result += value;
            harness.expected(dx, from) += harness.value(dy, to);
          } else if (!winner || value > result || std::isnan(value)) {
            result = value;
            winner = from;
          }
        });
    if (winner)
      harness.expected(dx, *winner) += harness.value(dy, to);
  });
  nlohmann::json attributes = geometry.attributes();
  attributes["window"] = geometry.taps;
  attributes["kind"] = isMax ? "max" : "sum";
  harness.check("pool", {x}, {y}, attributes);
  harness.check("pool_grad", {x, dy}, {dx}, attributes);
}

TEST(Pool, MaximumAndSum) {
  for (unsigned seed = 0; seed < 150 && !HasFailure(); ++seed) {
    Harness harness(seed);
    checkPool(harness, seed % 3 != 0);
  }
}

} // namespace
} // namespace epl::runtime::test
