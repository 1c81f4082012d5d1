// Dense 3x3 and 5x5 convolutions with 4 and 6.25 times fewer multiplications.
// The price is rounding, up to about 1e-5 of the largest result.

#include "Conv.h"
#include "WinogradTiles.h"

namespace epl::runtime::cpu {
namespace {

using namespace winograd;

/// The input gradient is a forward pass over the output gradient, with the
/// filter reversed and its two channel dimensions swapped.
Images sourceOf(const Conv &conv) {
  const auto &[depth, y, x] = conv.window.axes;
  if (conv.pass == ConvPass::InputGrad)
    return {conv.output,        y.output,
            x.output,           conv.window.outputChannels,
            y.low + 1 - y.taps, x.low + 1 - x.taps};
  return {conv.input, y.input, x.input, conv.window.inputChannels,
          -y.low,     -x.low};
}

Images targetOf(const Conv &conv) {
  const auto &[depth, y, x] = conv.window.axes;
  if (conv.pass == ConvPass::InputGrad)
    return {conv.input, y.input, x.input, conv.window.inputChannels};
  return {conv.output, y.output, x.output, conv.window.outputChannels};
}

template <int Taps>
class WinogradConv final : public LibraryCall {
public:
  explicit WinogradConv(const Conv &conv)
      : conv(conv), tiling(conv.window.images, targetOf(conv)),
        source(workspace, sourceOf(conv), points, blockTiles),
        target(workspace, targetOf(conv), points, blockTiles),
        filterStride(staggered(source.channels() * target.channels())) {
    int64_t copies = conv.pass == ConvPass::FilterGrad ? threads : 1;
    filtersAt = shared.add(copies * points * filterStride);
    workspacesAt = shared.addBytes(threads * workspace.bytes());
  }

  size_t scratchBytes() const override { return shared.bytes(); }

  void run(std::byte *arena, std::byte *scratch) override {
    float *filters = at(scratch, filtersAt);
    auto local = [&](int64_t index) {
      return scratch + workspacesAt + index * workspace.bytes();
    };
    int64_t panels = target.channels() / panelWidth;
    if (conv.pass == ConvPass::FilterGrad) {
      int64_t parts = std::min<int64_t>(threads, tiling.count);
      parallelFor(threads, parts, [&](int64_t part, int) {
        correlate(arena, local(part), share(tiling.count, part, parts),
                  filters + part * points * filterStride);
      });
      parallelFor(threads, panels, [&](int64_t panel, int) {
        writeFilter(arena, filters, parts, panel * panelWidth);
      });
      return;
    }
    parallelFor(threads, panels, [&](int64_t panel, int) {
      readFilter(arena, filters, panel * panelWidth);
    });
    int64_t blocks = roundUp(divideUp(tiling.count, blockTiles), threads);
    parallelFor(threads, blocks, [&](int64_t block, int thread) {
      convolve(arena, local(thread), share(tiling.count, block, blocks),
               filters);
    });
  }

private:
  using Transforms = Matrices<Taps>;
  static constexpr int64_t taps = int64_t{Taps} * Taps;
  static constexpr int64_t points =
      int64_t{Transforms::points} * Transforms::points;
  static constexpr int64_t blockTiles = 36;

  /// The matrix of source by target channels at one point.
  Panels filterAt(float *filters, int64_t point) const {
    return Panels::packed(filters + point * filterStride, source.channels());
  }

  /// Transforms the filters of the panel of target channels from `first` on.
  void readFilter(std::byte *arena, float *filters, int64_t first) const {
    bool reversed = conv.pass == ConvPass::InputGrad;
    int64_t outputStride = conv.window.inputChannels * taps;
    int64_t sourceStride = reversed ? outputStride : taps;
    int64_t targetStride = reversed ? taps : outputStride;
    alignas(64) float panel[taps][panelWidth];
    for (int64_t channel = 0; channel < source.channels(); ++channel) {
      packTransposed(at(arena, conv.filter) + channel * sourceStride +
                         first * targetStride,
                     targetStride, panelWidth, taps,
                     Panels::packed(panel[0], taps));
      float *result = filterAt(filters, 0).element(channel, first);
      vectorise([&]<int Lanes>() EPL_INLINE {
        for (int64_t lane = 0; lane < panelWidth; lane += Lanes)
          toPoints<Transforms::filter, Lanes>(
              [&](int i) { return panel[reversed ? taps - 1 - i : i] + lane; },
              result + lane, filterStride);
      });
    }
  }

  void convolve(std::byte *arena, std::byte *local, Range tiles,
                float *filters) const {
    source.read<Transforms::input>(arena, local, tiling, tiles);
    for (int64_t point = 0; point < points; ++point) {
      Panels inputs = source.matrix(local, point);
      multiplyBlocks({tiles.size(), target.channels(), source.channels()},
                     RowMajorBlock{inputs.data, inputs.rowStride},
                     filterAt(filters, point), target.matrix(local, point),
                     Update::Assign);
    }
    target.write<Transforms::output>(arena, local, tiling, tiles);
  }

  /// Sums the gradient of the transformed filter over some tiles.
  void correlate(std::byte *arena, std::byte *local, Range all,
                 float *sums) const {
    for (int64_t first = all.begin; first < all.end; first += blockTiles) {
      Range tiles{first, std::min(first + blockTiles, all.end)};
      source.read<Transforms::input>(arena, local, tiling, tiles);
      target.read<Transforms::output>(arena, local, tiling, tiles);
      for (int64_t point = 0; point < points; ++point) {
        Panels inputs = source.matrix(local, point);
        multiplyBlocks({source.channels(), target.channels(), tiles.size()},
                       ColumnMajorBlock{inputs.data, inputs.rowStride},
                       target.matrix(local, point), filterAt(sums, point),
                       first == all.begin ? Update::Assign : Update::Add);
      }
    }
  }

  /// The transpose of `readFilter`, applied to the sum of all parts.
  void writeFilter(std::byte *arena, float *sums, int64_t parts,
                   int64_t first) const {
    alignas(64) float panel[taps][panelWidth];
    for (int64_t channel = 0; channel < source.channels(); ++channel) {
      float *total = filterAt(sums, 0).element(channel, first);
      vectorise([&]<int Lanes>() EPL_INLINE {
        for (int64_t lane = 0; lane < panelWidth; lane += Lanes) {
          for (int64_t part = 1; part < parts; ++part)
            for (int64_t point = 0; point < points; ++point) {
              float *sum = total + point * filterStride + lane;
              store(sum, load<Lanes>(sum) +
                             load<Lanes>(sum + part * points * filterStride));
            }
          fromPoints<Transforms::filter, Lanes>(
              total + lane, filterStride,
              [&](int i) { return panel[i] + lane; });
        }
      });
      for (int64_t lane = 0; lane < panelWidth; ++lane) {
        float *result = at(arena, conv.filter) +
                        ((first + lane) * source.channels() + channel) * taps;
        for (int64_t tap = 0; tap < taps; ++tap)
          result[tap] = panel[tap][lane];
      }
    }
  }

  Conv conv;
  Tiling tiling;
  int threads = omp_get_max_threads();
  ScratchLayout workspace; // of one thread
  ScratchLayout shared;
  TileBlock source, target;
  int64_t filterStride;
  int64_t filtersAt = 0;
  int64_t workspacesAt = 0;
};

/// Transforming the filter pays only over enough tiles, of which most pixels
/// are real, and it must not take much memory.
bool isWorthwhile(const Conv &conv) {
  constexpr int64_t minTiles = 32;
  constexpr int64_t maxFilterFloats = int64_t{16} << 20;
  const Window &window = conv.window;
  Images covered = targetOf(conv);
  int64_t tiles = Tiling(window.images, covered).count;
  int64_t side = tileSide + window.axes.back().taps - 1;
  int64_t directGemms =
      window.images * covered.height * covered.width * window.taps();
  int64_t copies =
      conv.pass == ConvPass::FilterGrad ? omp_get_max_threads() : 1;
  return tiles >= minTiles && 2 * tiles * side * side <= directGemms &&
         copies * side * side * window.inputChannels * window.outputChannels <=
             maxFilterFloats;
}

} // namespace

std::unique_ptr<LibraryCall> prepareWinogradConv(const Conv &conv) {
  const Window &window = conv.window;
  int64_t taps = window.axes.back().taps;
  auto isDense = [&](const Axis &axis) {
    return axis.taps == taps && axis.stride == 1 && axis.dilation == 1;
  };
  if (window.rank != 2 || (taps != 3 && taps != 5) || conv.groups != 1 ||
      !std::ranges::all_of(window.spatialAxes(), isDense) ||
      window.inputChannels % panelWidth != 0 ||
      window.outputChannels % panelWidth != 0 || !isWorthwhile(conv))
    return nullptr;
  if (taps == 3)
    return std::make_unique<WinogradConv<3>>(conv);
  return std::make_unique<WinogradConv<5>>(conv);
}

} // namespace epl::runtime::cpu
