// Pooling and its gradient, vectorised over channels.

#include "LibraryCalls.h"
#include "Simd.h"
#include "Window.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>
#include <map>

namespace epl::runtime::cpu {
namespace {

/// The taps of one window that lie inside the image, as element offsets.
using Taps = std::span<const int64_t>;

/// The largest value of each channel and the tap that it came from.
template <int Lanes>
EPL_INLINE inline Floats<Lanes> findMaximum(const float *window, Taps taps,
                                            Ints<Lanes> &winner) {
  auto best = splat<Lanes>(-std::numeric_limits<float>::infinity());
  winner = Ints<Lanes>{};
  for (size_t tap = 0; tap < taps.size(); ++tap) {
    auto value = load<Lanes>(window + taps[tap]);
    // NOLINTNEXTLINE(misc-redundant-expression): true for NaN
    auto wins = (value > best) | (value != value);
    best = wins ? value : best;
    winner = wins ? Ints<Lanes>{} + static_cast<int32_t>(tap) : winner;
  }
  return best;
}

class Pooling : public LibraryCall {
protected:
  Pooling(const View &input, const View &output,
          const nlohmann::json &attributes)
      : window(input, output,
               attributes.at("window").get<std::vector<int64_t>>(), attributes),
        channels(window.inputChannels), isMax(attributes.at("kind") == "max") {
    require(isMax || attributes.at("kind") == "sum",
            "the kind must be max or sum");
    require(window.outputChannels == channels, "the channel counts differ");
    const auto &[depth, height, width] = window.axes;
    for (int64_t z = 0; z < depth.output; ++z)
      for (int64_t y = 0; y < height.output; ++y)
        for (int64_t x = 0; x < width.output; ++x)
          places.push_back(place({z, y, x}));
  }

  /// Where one output pixel reads its image.
  struct Place {
    int64_t first;
    Taps taps;
  };

  Window window;
  int64_t channels;
  bool isMax;
  std::vector<Place> places;
  int threads = omp_get_max_threads();

private:
  Place place(std::array<int64_t, 3> position) {
    int64_t first = 0;
    std::array<int64_t, 3> counts{};
    for (size_t dim = 0; dim < counts.size(); ++dim) {
      const Axis &axis = window.axes[dim];
      Range inside = axis.tapsInside(position[dim]);
      if (inside.empty())
        return {0, {}};
      first = first * axis.input + axis.source(position[dim], inside.begin);
      counts[dim] = inside.size();
    }
    std::vector<int64_t> &taps = tapsByCounts[counts];
    const auto &[depth, height, width] = window.axes;
    if (taps.empty())
      for (int64_t z = 0; z < counts[0]; ++z)
        for (int64_t y = 0; y < counts[1]; ++y)
          for (int64_t x = 0; x < counts[2]; ++x) {
            int64_t row =
                z * depth.dilation * height.input + y * height.dilation;
            taps.push_back((row * width.input + x * width.dilation) * channels);
          }
    return {first * channels, taps};
  }

  /// Windows that the border cuts to the same size share their offsets.
  std::map<std::array<int64_t, 3>, std::vector<int64_t>> tapsByCounts;
};

class Pool final : public Pooling {
public:
  explicit Pool(const Call &call)
      : Pooling(call.inputs[0], call.outputs[0], call.attributes),
        input(call.inputs[0].offset), output(call.outputs[0].offset) {}

  void run(std::byte *arena, std::byte * /*scratch*/) override {
    int64_t parts = divideUp(threads, window.images);
    parallelFor(threads, window.images * parts, [&](int64_t task, int) {
      int64_t image = task / parts;
      reduce(at(arena, input) + image * window.inputPixels() * channels,
             at(arena, output) + image * window.outputPixels() * channels,
             share(window.outputPixels(), task % parts, parts));
    });
  }

private:
  void reduce(const float *image, float *result, Range pixels) const {
    vectorise([&]<int Lanes>() EPL_INLINE {
      for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
        const float *source = image + places[pixel].first;
        Taps taps = places[pixel].taps;
        float *target = result + pixel * channels;
        auto maximum = [=]<int Width>(int64_t channel) EPL_INLINE {
          Ints<Width> winner;
          store(target + channel,
                findMaximum<Width>(source + channel, taps, winner));
        };
        auto sum = [=]<int Width>(int64_t channel) EPL_INLINE {
          Floats<Width> total{};
          for (int64_t tap : taps)
            total += load<Width>(source + channel + tap);
          store(target + channel, total);
        };
        if (isMax)
          forEachVector<Lanes>(0, channels, maximum);
        else
          forEachVector<Lanes>(0, channels, sum);
      }
    });
  }

  int64_t input, output;
};

class PoolGrad final : public Pooling {
public:
  explicit PoolGrad(const Call &call)
      : Pooling(call.inputs[0], call.inputs[1], call.attributes),
        input(call.inputs[0].offset), outputGrad(call.inputs[1].offset),
        inputGrad(call.outputs[0].offset) {
    require(call.outputs[0].shape == call.inputs[0].shape,
            "the gradient must have the shape of the image");
  }

  void run(std::byte *arena, std::byte * /*scratch*/) override {
    // Windows may overlap, so threads divide an image by channels.
    int64_t groups = divideUp(channels, maxLanes);
    int64_t parts = std::min(divideUp(threads, window.images), groups);
    parallelFor(threads, window.images * parts, [&](int64_t task, int) {
      int64_t image = task / parts;
      int64_t start = image * window.inputPixels() * channels;

      spread(at(arena, input) + start,
             at(arena, outputGrad) + image * window.outputPixels() * channels,
             at(arena, inputGrad) + start,
             shareInUnits(channels, task % parts, parts, maxLanes));
    });
  }

private:
  void clear(float *result, Range own) const {
    if (own.size() == channels)
      std::fill_n(result, window.inputPixels() * channels, 0.0F);
    else
      for (int64_t pixel = 0; pixel < window.inputPixels(); ++pixel)
        std::fill_n(result + pixel * channels + own.begin, own.size(), 0.0F);
  }

  void spread(const float *image, const float *gradient, float *result,
              Range own) const {
    clear(result, own);
    vectorise([&]<int Lanes>() EPL_INLINE {
      for (const Place &place : places) {
        const float *source = image + place.first;
        float *target = result + place.first;
        Taps taps = place.taps;
        auto toWinner = [=]<int Width>(int64_t channel) EPL_INLINE {
          Ints<Width> winner;
          findMaximum<Width>(source + channel, taps, winner);
          auto value = load<Width>(gradient + channel);
          for (int64_t tap : taps) {
            float *sum = target + channel + tap;
            store(sum,
                  load<Width>(sum) + (winner == 0 ? value : Floats<Width>{}));
            winner -= 1;
          }
        };
        auto toAll = [=]<int Width>(int64_t channel) EPL_INLINE {
          auto value = load<Width>(gradient + channel);
          for (int64_t tap : taps) {
            float *sum = target + channel + tap;
            store(sum, load<Width>(sum) + value);
          }
        };
        if (isMax)
          forEachVector<Lanes>(own.begin, own.end, toWinner);
        else
          forEachVector<Lanes>(own.begin, own.end, toAll);
        gradient += channels;
      }
    });
  }

  int64_t input, outputGrad, inputGrad;
};

} // namespace

std::unique_ptr<LibraryCall> preparePool(const Call &call) {
  call.requireCounts(1, 1);
  return std::make_unique<Pool>(call);
}

std::unique_ptr<LibraryCall> preparePoolGrad(const Call &call) {
  call.requireCounts(2, 1);
  return std::make_unique<PoolGrad>(call);
}

} // namespace epl::runtime::cpu
