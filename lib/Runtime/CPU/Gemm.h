// The operands of a batched matmul.

#ifndef EPL_LIB_RUNTIME_CPU_GEMM_H
#define EPL_LIB_RUNTIME_CPU_GEMM_H

#include "FloatGemm.h"

#include <utility>

namespace epl::runtime::cpu {

/// A batch of matrices.
struct Operand {
  explicit Operand(const View &view)
      : type(view.type), offset(view.offset),
        batchStrides(view.strides.begin(), view.strides.end() - 2),
        rows(view.shape.end()[-2]), columns(view.shape.back()) {
    int64_t rowStride = view.strides.end()[-2];
    int64_t columnStride = view.strides.back();
    auto isRowMajor = [](int64_t height, int64_t width, int64_t down,
                         int64_t across) {
      return (width == 1 || across == 1) && (height == 1 || down >= width);
    };
    transposed = !isRowMajor(rows, columns, rowStride, columnStride);
    if (transposed) {
      require(isRowMajor(columns, rows, columnStride, rowStride),
              "a matrix needs a unit stride and rows that do not overlap");
      leading = columns == 1 ? rows : columnStride;
    } else {
      leading = rows == 1 ? columns : rowStride;
    }
  }

  void transpose() {
    std::swap(rows, columns);
    transposed = !transposed;
  }

  /// Where a matrix starts, in elements from `offset`.
  int64_t startOf(const std::vector<int64_t> &batchShape, int64_t batch) const {
    int64_t start = 0;
    for (size_t dim = batchShape.size(); dim-- > 0;) {
      start += batch % batchShape[dim] * batchStrides[dim];
      batch /= batchShape[dim];
    }
    return start;
  }

  Matrix matrix(std::byte *arena, const std::vector<int64_t> &batchShape,
                int64_t batch) const {
    return {at(arena, offset) + startOf(batchShape, batch), leading,
            transposed};
  }

  ElementType type;
  int64_t offset;
  std::vector<int64_t> batchStrides;
  int64_t rows;
  int64_t columns;
  int64_t leading = 0;
  bool transposed = false;
};

/// c = a * b or c += a * b, turned so that c is not transposed.
struct Gemm {
  Gemm(const View &left, const View &right, const View &result)
      : a(left), b(right), c(result),
        batchShape(result.shape.begin(), result.shape.end() - 2) {
    require(a.rows == c.rows && a.columns == b.rows && b.columns == c.columns &&
                std::equal(batchShape.begin(), batchShape.end(),
                           left.shape.begin()) &&
                std::equal(batchShape.begin(), batchShape.end(),
                           right.shape.begin()),
            "the shapes do not agree");
    if (c.transposed) {
      std::swap(a, b);
      a.transpose();
      b.transpose();
      c.transpose();
    }
    for (int64_t size : batchShape)
      batches *= size;
    if (batches * c.rows * c.columns * a.columns < minParallelWork)
      threads = 1;
  }

  /// Below this many multiply-adds, waking other threads costs more than it
  /// saves.
  static constexpr int64_t minParallelWork = int64_t{1} << 17;

  Operand a, b, c;
  std::vector<int64_t> batchShape;
  bool adds = false;
  int64_t batches = 1;
  int threads = omp_get_max_threads();
};

/// For operands of f16 or bf16.
std::unique_ptr<LibraryCall> prepareLowPrecisionGemm(const Gemm &product);

/// Whether matmuls use the CPU's 16-bit arithmetic if it has any. Tests clear
/// it to reach the other way.
bool &usesLowPrecisionArithmetic();

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_GEMM_H
