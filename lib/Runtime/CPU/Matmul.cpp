// Batched matmuls. oneDNN's sgemm runs them, as its matmul primitive is
// up to twice as slow on operands that are not packed beforehand. Large ones go
// to `multiplyLarge` where that measured faster: on AVX2, and on AVX-512 if b
// is transposed.

#include "Gemm.h"
#include "LibraryCalls.h"

#include <nlohmann/json.hpp>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <atomic>
#include <numeric>

namespace epl::runtime::cpu {
namespace {

class Matmul final : public LibraryCall, Gemm {
public:
  explicit Matmul(const Gemm &product) : Gemm(product) { divideIfLarge(); }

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
    BlockShape smallest = aliases || b.transposed ? BlockShape{16, 32, 64}
                                                  : BlockShape{192, 96, 64};
    bool gains = activeLanes() == 8 || (activeLanes() == 16 && b.transposed);
    if (!gains || a.columns < smallest.depth)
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
      workspace.add(largeGemmWorkspace(best, a.transposed));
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
    multiplyLarge({rows.size(), whole, a.columns}, left, right, result, local,
                  adds ? Update::Add : Update::Assign);
    if (rest > 0)
      multiplyPlain(rows.size(), rest, left, right.from(0, whole),
                    result.from(0, whole));
  }

  void multiplyWhole(std::byte *arena) {
    auto multiply = [&](Range range) {
      for (int64_t batch = range.begin; batch < range.end; ++batch)
        multiplyPlain(c.rows, c.columns, a.matrix(arena, batchShape, batch),
                      b.matrix(arena, batchShape, batch),
                      c.matrix(arena, batchShape, batch));
    };
    // Inside a parallel region oneDNN keeps to the calling thread, and outside
    // it uses all of them: the matmuls left over are shared that way.
    int64_t even = batches - batches % threads;
    if (even > 0)
      parallelFor(threads, threads, [&](int64_t part, int) {
        multiply(share(even, part, threads));
      });
    multiply({even, batches});
  }

  void multiplyPlain(int64_t rows, int64_t columns, Matrix left, Matrix right,
                     Matrix result) {
    if (!sgemm({rows, columns, a.columns}, left, right, result, adds))
      failed = true;
  }

  int64_t rowParts = 0; // 0 if sgemm takes whole matmuls
  int64_t columnParts = 0;
  ScratchLayout workspace; // of one thread
  std::atomic<bool> failed = false;
};

} // namespace

bool sgemm(BlockShape shape, Matrix a, Matrix b, Matrix c, bool adds) {
  return dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N',
                    shape.rows, shape.columns, shape.depth, 1, a.data,
                    a.leading, b.data, b.leading, adds ? 1 : 0, c.data,
                    c.leading) == dnnl_success;
}

std::unique_ptr<LibraryCall> prepareMatmul(const Call &call) {
  call.requireCounts(2, 1);
  size_t rank = call.outputs[0].shape.size();
  require(rank >= 2 && call.inputs[0].shape.size() == rank &&
              call.inputs[1].shape.size() == rank,
          "operands must have one rank, of at least 2");
  Gemm product(call.inputs[0], call.inputs[1], call.outputs[0]);
  require(product.a.type == product.b.type &&
              (product.c.type == product.a.type ||
               product.c.type == ElementType::F32),
          "operands must have one type, and the result that type or f32");
  product.adds = call.attributes.value("adds", false);
  require(!product.adds || product.c.type == ElementType::F32,
          "only a result of f32 can be added to");
  if (product.a.type != ElementType::F32)
    return prepareLowPrecisionGemm(product);
  return std::make_unique<Matmul>(product);
}

} // namespace epl::runtime::cpu
