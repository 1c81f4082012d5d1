// One matmul in f32, by oneDNN or by EPL's blocked kernel, whichever is faster.

#ifndef EPL_LIB_RUNTIME_CPU_FLOATGEMM_H
#define EPL_LIB_RUNTIME_CPU_FLOATGEMM_H

#include "LargeGemm.h"
#include "Support.h"

namespace epl::runtime::cpu {

/// c = a * b, or c += a * b, with a row-major c.
struct GemmTask {
  BlockShape shape;
  Matrix a, b, c;
  bool adds = false;
};

/// By oneDNN: on the calling thread inside a parallel region, and otherwise on
/// all. False if that fails.
bool sgemm(const GemmTask &task);

/// Runs tasks up to a size. Its methods return false if oneDNN fails.
class FloatGemm {
public:
  FloatGemm(BlockShape largest, bool leftTransposed, int threads);

  int64_t scratchBytes() const { return threads * workspace.bytes(); }
  /// Inside a parallel region, on the calling thread.
  bool runAlone(const GemmTask &task, std::byte *scratch, int thread) const;
  /// Outside of one, on all threads.
  bool runShared(const GemmTask &task, std::byte *scratch) const;

private:
  bool runBlocked(const GemmTask &task, std::byte *scratch, int thread) const;

  int threads;
  ScratchLayout workspace; // of one thread
};

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_FLOATGEMM_H
