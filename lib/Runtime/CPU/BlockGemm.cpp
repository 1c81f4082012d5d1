// The register-blocked kernel behind attention and the tuned convolutions.

#include "BlockGemm.h"

#include <algorithm>
#include <array>
#include <type_traits>

namespace epl::runtime::cpu {
namespace {

template <int Lanes, int Rows, int Vectors, typename Left>
EPL_INLINE inline void multiplyTile(int64_t row, int64_t column, int64_t depth,
                                    Left a, Panels b, Panels c, Update update,
                                    Lookahead *ahead) {
  auto vectorOffset = [](Panels panels, int64_t vector) EPL_INLINE {
    return vector * Lanes / panelWidth * panels.panelStride +
           vector * Lanes % panelWidth;
  };
  const float *left[Rows];
  Floats<Lanes> sums[Rows][Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    left[i] = a.row(row + i);
    // Hides how the rows are related, or each address costs an addition per
    // step.
    if constexpr (std::is_same_v<Left, RowMajorBlock>)
      asm("" : "+r"(left[i]));
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; j += panelWidth / Lanes)
      __builtin_prefetch(c.element(row, column) + i * c.rowStride +
                         vectorOffset(c, j));
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j)
      sums[i][j] = Floats<Lanes>{};
  }

  const float *right = b.element(0, column);
  auto addStep = [&](int64_t k) EPL_INLINE {
    // Keeps unrolled steps apart: mixed, they need more registers than there
    // are.
    asm volatile("" ::: "memory");
    int64_t step = a.step(k);
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j)
        sums[i][j] += left[i][step] * load<Lanes>(right + vectorOffset(b, j));
    }
    right += b.rowStride;
  };
  // A line for each 768 multiply-adds.
  constexpr int stepsPerFetch = std::min(8, 128 / (Vectors * Lanes));
  int64_t k = 0;
  if (ahead != nullptr)
    for (; k + stepsPerFetch <= depth; k += stepsPerFetch) {
      ahead->fetchLine();
#pragma GCC unroll 8
      for (int i = 0; i < stepsPerFetch; ++i)
        addStep(k + i);
    }
#pragma GCC unroll 4
  for (; k < depth; ++k)
    addStep(k);

  float *result = c.element(row, column);
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i, result += c.rowStride) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
      float *target = result + vectorOffset(c, j);
      if (update == Update::Add)
        sums[i][j] += load<Lanes>(target);
      store(target, sums[i][j]);
    }
  }
}

/// All rows of the columns that `Vectors` vectors cover.
template <int Lanes, int Vectors, typename Left>
EPL_INLINE inline void multiplyStrip(BlockShape shape, int64_t column, Left a,
                                     Panels b, Panels c, Update update,
                                     Lookahead *ahead) {
  int64_t row = 0;
  auto tile = [&]<int Rows>() EPL_INLINE {
    multiplyTile<Lanes, Rows, Vectors>(row, column, shape.depth, a, b, c,
                                       update, ahead);
    row += Rows;
  };
  // A tile under four rows waits on its own sums, so 7 and 8 are split evenly.
  while (shape.rows - row > 8 || shape.rows - row == tileRows)
    tile.template operator()<tileRows>();
  if (shape.rows - row == 5)
    tile.template operator()<5>();
  while (shape.rows - row >= 4)
    tile.template operator()<4>();
  if (shape.rows - row == 3)
    tile.template operator()<3>();
  while (row < shape.rows)
    tile.template operator()<1>();
}

/// The hardware does not prefetch short rows that lie far apart, so the copies
/// do it, this many rows ahead.
constexpr int64_t prefetchRows = 8;

/// Transposes four rows of four floats.
EPL_INLINE inline void transposeQuad(const float *source, int64_t sourceStride,
                                     float *target, int64_t targetStride) {
  std::array<Floats<4>, 4> rows{};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i)
    rows[i] = load<4>(source + i * sourceStride);
#pragma GCC unroll 2
  for (int round = 0; round < 2; ++round)
    rows = {__builtin_shufflevector(rows[0], rows[2], 0, 4, 1, 5),
            __builtin_shufflevector(rows[0], rows[2], 2, 6, 3, 7),
            __builtin_shufflevector(rows[1], rows[3], 0, 4, 1, 5),
            __builtin_shufflevector(rows[1], rows[3], 2, 6, 3, 7)};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i)
    store(target + i * targetStride, rows[i]);
}

} // namespace

template <typename Left>
void multiplyBlocks(BlockShape shape, Left a, Panels b, Panels c, Update update,
                    Lookahead *ahead) {
  vectorise([&]<int Lanes>() EPL_INLINE {
    int64_t column = 0;
    auto strips = [&]<int Vectors>() EPL_INLINE {
      constexpr int64_t width = int64_t{Vectors} * Lanes;
      for (; column + width <= shape.columns; column += width)
        multiplyStrip<Lanes, Vectors>(shape, column, a, b, c, update, ahead);
    };
    // AVX-512 has twice the registers, and a whole panel in one of them.
    if constexpr (Lanes == panelWidth)
      strips.template operator()<4>();
    strips.template operator()<2>();
    if constexpr (Lanes == panelWidth)
      strips.template operator()<1>();
  });
}

template void multiplyBlocks(BlockShape, RowMajorBlock, Panels, Panels, Update,
                             Lookahead *);
template void multiplyBlocks(BlockShape, ColumnMajorBlock, Panels, Panels,
                             Update, Lookahead *);
template void multiplyBlocks(BlockShape, GatheredBlock, Panels, Panels, Update,
                             Lookahead *);

void pack(const float *source, int64_t rowStride, int64_t rows, int64_t columns,
          Panels target) {
  vectorise([=]<int Lanes>() EPL_INLINE {
    for (int64_t row = 0; row < rows; ++row) {
      const float *from = source + row * rowStride;
      float *to = target.element(row, 0);
      int64_t left = columns;
      for (; left >= panelWidth; left -= panelWidth) {
        __builtin_prefetch(from + prefetchRows * rowStride);
        store(to, load<panelWidth>(from));
        from += panelWidth;
        to += target.panelStride;
      }
      if (left > 0)
        std::fill(std::copy_n(from, left, to), to + panelWidth, 0.0F);
    }
  });
}

void packTransposed(const float *source, int64_t rowStride, int64_t rows,
                    int64_t columns, Panels target) {
  for (int64_t row = 0; row < rows || row % panelWidth != 0; row += 4) {
    float *to = target.element(0, row);
    int64_t column = 0;
    if (row + 4 <= rows)
      for (; column + 4 <= columns; column += 4) {
        const float *from = source + row * rowStride + column;
        // Four turns of this loop cover a cache line of each of the four rows.
        __builtin_prefetch(from + (prefetchRows + column / 4 % 4) * rowStride);
        transposeQuad(from, rowStride, to + column * target.rowStride,
                      target.rowStride);
      }
    for (; column < columns; ++column)
      for (int64_t i = 0; i < 4; ++i)
        to[column * target.rowStride + i] =
            row + i < rows ? source[(row + i) * rowStride + column] : 0.0F;
  }
}

void unpack(Panels source, int64_t rows, int64_t columns, float *target,
            int64_t rowStride) {
  vectorise([=]<int Lanes>() EPL_INLINE {
    for (int64_t row = 0; row < rows; ++row) {
      const float *from = source.element(row, 0);
      float *to = target + row * rowStride;
      int64_t left = columns;
      for (; left >= panelWidth; left -= panelWidth) {
        __builtin_prefetch(to + prefetchRows * rowStride, 1);
        store(to, load<panelWidth>(from));
        from += source.panelStride;
        to += panelWidth;
      }
      if (left > 0)
        std::copy_n(from, left, to);
    }
  });
}

} // namespace epl::runtime::cpu
