// Batched matrix products. oneDNN's sgemm runs them, as its matmul primitive is
// up to twice as slow on operands that are not packed beforehand. On AVX2,
// large products go to `multiplyLarge`, which is as fast as sgemm at its best
// and keeps that speed on sizes that are powers of two.

#include "LargeProduct.h"
#include "Routines.h"
#include "Support.h"

#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <atomic>
#include <numeric>
#include <utility>

namespace epl::runtime::cpu {
namespace {

/// Below this many multiply-adds, waking other threads costs more than it
/// saves.
constexpr int64_t minParallelWork = int64_t{1} << 17;

/// A batch of matrices.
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

  Matrix matrix(std::byte *arena, const std::vector<int64_t> &batchShape,
                int64_t batch) const {
    float *data = at(arena, offset);
    for (size_t dim = batchShape.size(); dim-- > 0;) {
      data += batch % batchShape[dim] * batchStrides[dim];
      batch /= batchShape[dim];
    }
    return {data, leading, transposed};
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
    divideIfLarge();
  }

  size_t scratchBytes() const override { return threads * workspace.bytes(); }

  void run(std::byte *arena, std::byte *scratch) override {
    if (rowParts > 0)
      parallelFor(threads, batches * rowParts * columnParts,
                  [&](int64_t task, int thread) {
                    multiplyPart(arena, task,
                                 at(scratch, thread * workspace.bytes()));
                  });
    else
      multiplyWhole(arena);
    require(!failed, "routine 'matmul': oneDNN's sgemm failed");
  }

private:
  /// Gives each thread a part that is as square as can be, if such parts are
  /// large enough to repay packing.
  void divideIfLarge() {
    // sgemm reads smaller operands in place, at half speed if successive steps
    // of the sum fall into the same cache sets.
    constexpr int64_t aliasingStride = 512;
    bool aliases = (a.transposed && a.leading % aliasingStride == 0) ||
                   (!b.transposed && b.leading % aliasingStride == 0);
    BlockShape smallest =
        aliases ? BlockShape{16, 32, 64} : BlockShape{192, 96, 64};
    if (activeLanes() != 8 || a.columns < smallest.depth)
      return;
    int64_t parts = threads / std::gcd(batches, threads);
    BlockShape best{};
    for (int64_t down = 1; down <= parts; ++down) {
      int64_t across = parts / down;
      BlockShape part{divideUp(c.rows, down), c.columns / across, a.columns};
      if (down * across != parts || part.rows < smallest.rows ||
          part.columns < smallest.columns)
        continue;
      if (rowParts == 0 ||
          part.rows + part.columns <= best.rows + best.columns) {
        best = part;
        rowParts = down;
        columnParts = across;
      }
    }
    if (rowParts > 0)
      workspace.add(largeProductWorkspace(best, a.transposed));
  }

  void multiplyPart(std::byte *arena, int64_t task, float *local) {
    int64_t batch = task / (rowParts * columnParts);
    Range rows = share(c.rows, task / columnParts % rowParts, rowParts);
    Range columns =
        shareInUnits(c.columns, task % columnParts, columnParts, panelWidth);
    Matrix left = a.matrix(arena, batchShape, batch).from(rows.begin, 0);
    Matrix right = b.matrix(arena, batchShape, batch).from(0, columns.begin);
    Matrix result =
        c.matrix(arena, batchShape, batch).from(rows.begin, columns.begin);
    int64_t rest = columns.size() % panelWidth;
    int64_t whole = columns.size() - rest;
    multiplyLarge({rows.size(), whole, a.columns}, left, right, result, local);
    if (rest > 0)
      sgemm(rows.size(), rest, left, right.from(0, whole),
            result.from(0, whole));
  }

  void multiplyWhole(std::byte *arena) {
    auto multiply = [&](Range range) {
      for (int64_t batch = range.begin; batch < range.end; ++batch)
        sgemm(c.rows, c.columns, a.matrix(arena, batchShape, batch),
              b.matrix(arena, batchShape, batch),
              c.matrix(arena, batchShape, batch));
    };
    // Inside a parallel region oneDNN keeps to the calling thread, and outside
    // it uses all of them: the products left over are shared that way.
    int64_t even = batches - batches % threads;
    if (even > 0)
      parallelFor(threads, threads, [&](int64_t part, int) {
        multiply(share(even, part, threads));
      });
    multiply({even, batches});
  }

  void sgemm(int64_t rows, int64_t columns, Matrix left, Matrix right,
             Matrix result) {
    if (dnnl_sgemm(left.transposed ? 'T' : 'N', right.transposed ? 'T' : 'N',
                   rows, columns, a.columns, 1, left.data, left.leading,
                   right.data, right.leading, 0, result.data,
                   result.leading) != dnnl_success)
      failed = true;
  }

  Operand a, b, c;
  std::vector<int64_t> batchShape;
  int64_t batches = 1;
  int threads = omp_get_max_threads();
  int64_t rowParts = 0; // 0 if sgemm takes whole products
  int64_t columnParts = 0;
  ScratchLayout workspace; // of one thread
  std::atomic<bool> failed = false;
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
