// Checks a batched matmul, and shares one in f32 among the threads.

#include "Gemm.h"
#include "LibraryCalls.h"
#include "ZeroRows.h"

#include <nlohmann/json.hpp>

#include <atomic>

namespace epl::runtime::cpu {
namespace {

class Matmul final : public LibraryCall, Gemm {
public:
  explicit Matmul(const Gemm &product) : Gemm(product) {}

  size_t scratchBytes() const override {
    return gemm.scratchBytes() + skipper.scratchBytes();
  }

  void run(std::byte *arena, std::byte *scratch) override {
    std::atomic<bool> succeeded = true;
    // Each thread takes whole matmuls, and they share those left over.
    int64_t even = batches > 1 ? batches - batches % threads : 0;
    if (even > 0)
      parallelFor(threads, threads, [&](int64_t part, int thread) {
        Range own = share(even, part, threads);
        for (int64_t batch = own.begin; batch < own.end; ++batch)
          if (!gemm.runAlone(taskOf(arena, batch), scratch, thread))
            succeeded = false;
      });
    for (int64_t batch = even; batch < batches; ++batch)
      if (!runShared(taskOf(arena, batch), scratch))
        succeeded = false;
    require(succeeded, "routine 'matmul': oneDNN's sgemm failed");
  }

private:
  GemmTask taskOf(std::byte *arena, int64_t batch) const {
    return {shape, a.matrix(arena, batchShape, batch),
            b.matrix(arena, batchShape, batch),
            c.matrix(arena, batchShape, batch), adds};
  }

  bool runShared(const GemmTask &task, std::byte *scratch) {
    return skipper.findsZeros(task)
               ? skipper.run(task, gemm, scratch, scratch + gemm.scratchBytes())
               : gemm.runShared(task, scratch);
  }

  BlockShape shape{c.rows, c.columns, a.columns};
  FloatGemm gemm{shape, a.transposed, threads};
  ZeroRowSkipper skipper{shape, a.transposed, b.transposed, threads};
};

} // namespace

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
