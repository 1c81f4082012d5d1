// The geometry that convolution and pooling share.

#ifndef EPL_LIB_RUNTIME_CPU_WINDOW_H
#define EPL_LIB_RUNTIME_CPU_WINDOW_H

#include "Support.h"

#include <array>
#include <span>

namespace epl::runtime::cpu {

/// How a window slides along one spatial dimension.
struct Axis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t low = 0;
  int64_t high = 0;

  /// The input position under a tap. It may lie in the padding.
  int64_t source(int64_t position, int64_t tap) const {
    return position * stride + tap * dilation - low;
  }

  /// The taps that do not lie in the padding.
  Range tapsInside(int64_t position) const;
};

/// Depth, height and width. Images with fewer dimensions get leading ones.
struct Window {
  Window(const View &input, const View &output, std::span<const int64_t> taps,
         const nlohmann::json &attributes);

  int64_t inputPixels() const { return product(&Axis::input); }
  int64_t outputPixels() const { return product(&Axis::output); }
  int64_t taps() const { return product(&Axis::taps); }

  /// The dimensions that the images really have.
  std::span<const Axis> spatialAxes() const {
    return std::span(axes).last(rank);
  }

  std::array<Axis, 3> axes;
  size_t rank;
  int64_t images = 0;
  int64_t inputChannels = 0;
  int64_t outputChannels = 0;

private:
  int64_t product(int64_t Axis::*size) const {
    return axes[0].*size * axes[1].*size * axes[2].*size;
  }
};

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_WINDOW_H
