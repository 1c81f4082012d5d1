// Matmuls of blocks that fit in cache, on the calling thread. Unlike sgemm
// they copy nothing, so the caller packs an operand once and uses it many
// times.

#ifndef EPL_LIB_RUNTIME_CPU_BLOCKGEMM_H
#define EPL_LIB_RUNTIME_CPU_BLOCKGEMM_H

#include "Lookahead.h"

namespace epl::runtime::cpu {

// Left operands. Each gives element (i, k) as `row(i)[step(k)]`.

struct RowMajorBlock {
  const float *data;
  int64_t stride;

  const float *row(int64_t index) const { return data + index * stride; }
  static int64_t step(int64_t index) { return index; }
};

struct ColumnMajorBlock {
  const float *data;
  int64_t stride;

  const float *row(int64_t index) const { return data + index; }
  int64_t step(int64_t index) const { return index * stride; }
};

struct GatheredBlock {
  const float *data;
  const int64_t *rowOffsets;
  const int64_t *depthOffsets;

  const float *row(int64_t index) const { return data + rowOffsets[index]; }
  int64_t step(int64_t index) const { return depthOffsets[index]; }
};

/// The rows of a result that are computed together. Six rows of two vectors,
/// with two vectors of b and one of a, fill 15 of AVX2's 16 registers.
inline constexpr int tileRows = 6;

inline constexpr int64_t panelWidth = maxLanes;

/// A matrix cut into panels of `panelWidth` adjacent columns.
struct Panels {
  float *data;
  int64_t rowStride;
  int64_t panelStride;

  static Panels rowMajor(float *data, int64_t rowStride) {
    return {data, rowStride, panelWidth};
  }

  /// Each panel in one piece, the fastest to read.
  static Panels packed(float *data, int64_t rows) {
    return {data, panelWidth, rows * panelWidth};
  }

  float *element(int64_t row, int64_t column) const {
    return data + row * rowStride + column / panelWidth * panelStride +
           column % panelWidth;
  }

  /// The part from this element on. `column` must start a panel.
  Panels from(int64_t row, int64_t column) const {
    return {element(row, column), rowStride, panelStride};
  }
};

struct BlockShape {
  int64_t rows;
  int64_t columns; // a multiple of panelWidth
  int64_t depth;
};

enum class Update : uint8_t { Assign, Add };

/// c = a * b, or c += a * b.
template <typename Left>
void multiplyBlocks(BlockShape shape, Left a, Panels b, Panels c, Update update,
                    Lookahead *ahead = nullptr);

/// Copies a row-major matrix, filling the last panel with zeros.
void pack(const float *source, int64_t rowStride, int64_t rows, int64_t columns,
          Panels target);

/// The same for its transpose: `target` gets `columns` rows.
void packTransposed(const float *source, int64_t rowStride, int64_t rows,
                    int64_t columns, Panels target);

/// The inverse of `pack`.
void unpack(Panels source, int64_t rows, int64_t columns, float *target,
            int64_t rowStride);

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_BLOCKGEMM_H
