// Reads and checks the attributes of a sliding window.

#include "Window.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace epl::runtime::cpu {
namespace {

bool isChannelsLast(const View &image) {
  int64_t expected = 1;
  auto follows = [&](size_t dim) {
    bool matches = image.shape[dim] == 1 || image.strides[dim] == expected;
    expected *= image.shape[dim];
    return matches;
  };
  bool dense = follows(1);
  for (size_t dim = image.shape.size() - 1; dim >= 2; --dim)
    dense &= follows(dim);
  return dense && follows(0);
}

} // namespace

Range Axis::tapsInside(int64_t position) const {
  int64_t first = source(position, 0);
  int64_t begin = divideUp(std::max<int64_t>(-first, 0), dilation);
  int64_t end = divideUp(std::max<int64_t>(input - first, 0), dilation);
  return {begin, std::max(begin, std::min(end, taps))};
}

Window::Window(const View &input, const View &output,
               std::span<const int64_t> taps, const nlohmann::json &attributes)
    : rank(taps.size()) {
  require(rank >= 1 && rank <= 3 && input.shape.size() == rank + 2 &&
              output.shape.size() == rank + 2,
          "images and window must share one to three spatial dimensions");
  require(isChannelsLast(input) && isChannelsLast(output),
          "images must be dense and channels-last");
  require(input.shape[0] == output.shape[0], "the batch sizes differ");
  images = input.shape[0];
  inputChannels = input.shape[1];
  outputChannels = output.shape[1];

  for (size_t dim = 0; dim < rank; ++dim) {
    auto read = [&](const char *name) {
      return attributes.at(name).at(dim).get<int64_t>();
    };
    Axis axis{input.shape[dim + 2], output.shape[dim + 2], taps[dim],
              read("strides"),      read("dilations"),     read("low"),
              read("high")};
    require(axis.taps > 0 && axis.stride > 0 && axis.dilation > 0 &&
                axis.low >= 0 && axis.high >= 0,
            "window, strides and dilations must be positive, and padding not "
            "negative");
    int64_t room = axis.input + axis.high - 1 - axis.source(0, axis.taps - 1);
    require(room >= 0 && axis.output == room / axis.stride + 1,
            "the output size does not follow from the window");
    axes[axes.size() - rank + dim] = axis;
  }
}

} // namespace epl::runtime::cpu
