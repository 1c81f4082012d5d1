// Moves square tiles of images to Winograd's points and back.

#ifndef EPL_LIB_RUNTIME_CPU_WINOGRADTILES_H
#define EPL_LIB_RUNTIME_CPU_WINOGRADTILES_H

#include "BlockGemm.h"
#include "Support.h"
#include "Winograd.h"

#include <algorithm>

namespace epl::runtime::cpu::winograd {

/// A stride that keeps the matrices of different points in different cache
/// sets.
constexpr int64_t staggered(int64_t size) { return size + panelWidth; }

/// A batch of two-dimensional images whose first tile starts at (top, left).
struct Images {
  int64_t offset;
  int64_t height;
  int64_t width;
  int64_t channels;
  int64_t top = 0;
  int64_t left = 0;
};

/// The tiles that cover a batch of outputs, numbered through the whole batch.
struct Tiling {
  Tiling(int64_t images, const Images &covered)
      : down(divideUp(covered.height, tileSide)),
        across(divideUp(covered.width, tileSide)),
        count(images * down * across) {}

  /// The address of each pixel of a tile, or `outside` for those past the
  /// border.
  template <size_t Side>
  std::array<float *, Side * Side> pixels(std::byte *arena,
                                          const Images &images, int64_t tile,
                                          float *outside) const {
    int64_t image = tile / (down * across);
    int64_t top = tile / across % down * tileSide + images.top;
    int64_t left = tile % across * tileSide + images.left;
    std::array<float *, Side * Side> addresses;
    float **next = addresses.data();
    for (int64_t y = top; y < top + int64_t{Side}; ++y)
      for (int64_t x = left; x < left + int64_t{Side}; ++x) {
        int64_t pixel = (image * images.height + y) * images.width + x;
        bool inside = y >= 0 && y < images.height && x >= 0 && x < images.width;
        *next++ = inside ? at(arena, images.offset) + pixel * images.channels
                         : outside;
      }
    return addresses;
  }

  int64_t down;
  int64_t across;
  int64_t count;
};

/// A block of transformed tiles in scratch: for each point, a matrix of tiles
/// by channels.
class TileBlock {
public:
  TileBlock(ScratchLayout &layout, const Images &images, int64_t points,
            int64_t tiles)
      : images(images), pointStride(staggered(tiles * images.channels)),
        dataAt(layout.add(points * pointStride)),
        outsideAt(layout.add(images.channels)) {}

  int64_t channels() const { return images.channels; }

  Panels matrix(std::byte *local, int64_t point) const {
    return Panels::rowMajor(at(local, dataAt) + point * pointStride,
                            channels());
  }

  template <const auto &M>
  void read(std::byte *arena, std::byte *local, const Tiling &tiling,
            Range tiles) const {
    float *zeros = at(local, outsideAt);
    std::fill_n(zeros, channels(), 0.0F);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      auto pixels = tiling.pixels<M.columns>(arena, images, tile, zeros);
      float *target = matrix(local, 0).element(tile - tiles.begin, 0);
      vectorise([&]<int Lanes>() EPL_INLINE {
        for (int64_t channel = 0; channel < channels(); channel += Lanes)
          toPoints<M, Lanes>([&](int i) { return pixels[i] + channel; },
                             target + channel, pointStride);
      });
    }
  }

  template <const auto &M>
  void write(std::byte *arena, std::byte *local, const Tiling &tiling,
             Range tiles) const {
    float *discarded = at(local, outsideAt);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      auto pixels = tiling.pixels<M.columns>(arena, images, tile, discarded);
      const float *source = matrix(local, 0).element(tile - tiles.begin, 0);
      vectorise([&]<int Lanes>() EPL_INLINE {
        for (int64_t channel = 0; channel < channels(); channel += Lanes)
          fromPoints<M, Lanes>(source + channel, pointStride,
                               [&](int i) { return pixels[i] + channel; });
      });
    }
  }

private:
  Images images;
  int64_t pointStride;
  int64_t dataAt;
  int64_t outsideAt;
};

} // namespace epl::runtime::cpu::winograd

#endif // EPL_LIB_RUNTIME_CPU_WINOGRADTILES_H
