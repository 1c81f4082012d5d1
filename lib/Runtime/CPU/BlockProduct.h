// Products of blocks that fit in cache, on the calling thread. Unlike sgemm
// they copy nothing, so the caller packs an operand once and uses it many
// times.

#ifndef EPL_LIB_RUNTIME_CPU_BLOCKPRODUCT_H
#define EPL_LIB_RUNTIME_CPU_BLOCKPRODUCT_H

#include "Simd.h"

namespace epl::runtime::cpu {

/// A left operand with any strides.
struct StridedBlock {
  const float *data;
  int64_t rowStride;
  int64_t depthStride;

  const float *row(int64_t index) const { return data + index * rowStride; }
  int64_t step(int64_t index) const { return index * depthStride; }
};

/// A left operand whose element (i, k) is at rowOffsets[i] + depthOffsets[k].
struct GatheredBlock {
  const float *data;
  const int64_t *rowOffsets;
  const int64_t *depthOffsets;

  const float *row(int64_t index) const { return data + rowOffsets[index]; }
  int64_t step(int64_t index) const { return depthOffsets[index]; }
};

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
void multiplyBlocks(BlockShape shape, StridedBlock a, Panels b, Panels c,
                    Update update);
void multiplyBlocks(BlockShape shape, GatheredBlock a, Panels b, Panels c,
                    Update update);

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

#endif // EPL_LIB_RUNTIME_CPU_BLOCKPRODUCT_H
