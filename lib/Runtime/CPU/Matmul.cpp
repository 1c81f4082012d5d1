// Batched matrix products through oneDNN's sgemm. Its matmul primitive is up to
// twice as slow on AVX2 when the operands are not packed beforehand.

#include "Routines.h"
#include "Support.h"

#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <atomic>
#include <utility>

namespace epl::runtime::cpu {
namespace {

/// Below this many multiply-adds, waking other threads costs more than it
/// saves.
constexpr int64_t minParallelWork = int64_t{1} << 17;

/// A batch of matrices as BLAS sees them.
struct Operand {
  explicit Operand(const View &view)
      : offset(view.offset),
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

  float *element(std::byte *arena, const std::vector<int64_t> &batchShape,
                 int64_t batch, int64_t row, int64_t column) const {
    float *data = at(arena, offset);
    for (size_t dim = batchShape.size(); dim-- > 0;) {
      data += batch % batchShape[dim] * batchStrides[dim];
      batch /= batchShape[dim];
    }
    return data +
           (transposed ? column * leading + row : row * leading + column);
  }

  int64_t offset;
  std::vector<int64_t> batchStrides;
  int64_t rows;
  int64_t columns;
  int64_t leading = 0;
  bool transposed = false;
};

class Matmul final : public Routine {
public:
  Matmul(const View &left, const View &right, const View &result)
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

  void run(std::byte *arena, std::byte * /*scratch*/) override {
    std::atomic<bool> failed = false;
    auto multiplyAll = [&](Range range) {
      for (int64_t batch = range.begin; batch < range.end; ++batch)
        if (!multiply(arena, batch, {0, c.rows}, {0, c.columns}))
          failed = true;
    };
    // Inside a parallel region oneDNN keeps to the calling thread, and outside
    // it uses all of them: the products left over are shared that way.
    int64_t whole = batches - batches % threads;
    if (whole > 0)
      parallelFor(threads, threads, [&](int64_t part, int) {
        multiplyAll(share(whole, part, threads));
      });
    multiplyAll({whole, batches});
    require(!failed, "routine 'matmul': oneDNN's sgemm failed");
  }

private:
  bool multiply(std::byte *arena, int64_t batch, Range rows,
                Range columns) const {
    return dnnl_sgemm(
               a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', rows.size(),
               columns.size(), a.columns, 1,
               a.element(arena, batchShape, batch, rows.begin, 0), a.leading,
               b.element(arena, batchShape, batch, 0, columns.begin), b.leading,
               0,
               c.element(arena, batchShape, batch, rows.begin, columns.begin),
               c.leading) == dnnl_success;
  }

  Operand a, b, c;
  std::vector<int64_t> batchShape;
  int64_t batches = 1;
  int threads = omp_get_max_threads();
};

} // namespace

std::unique_ptr<Routine> prepareMatmul(const Call &call) {
  call.requireCounts(2, 1);
  size_t rank = call.outputs[0].shape.size();
  require(rank >= 2 && call.inputs[0].shape.size() == rank &&
              call.inputs[1].shape.size() == rank,
          "operands must have one rank, of at least 2");
  return std::make_unique<Matmul>(call.inputs[0], call.inputs[1],
                                  call.outputs[0]);
}

} // namespace epl::runtime::cpu
