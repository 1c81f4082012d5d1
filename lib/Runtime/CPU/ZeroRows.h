// A padded or unlabelled token often has a gradient of zeros. The matmuls of
// the backward pass find such rows as they run, and multiply only the others.

#ifndef EPL_LIB_RUNTIME_CPU_ZEROROWS_H
#define EPL_LIB_RUNTIME_CPU_ZEROROWS_H

#include "FloatGemm.h"

#include <span>
#include <vector>

namespace epl::runtime::cpu {

/// For matmuls whose left operand is stored by tokens. Those are the result's
/// rows, as in an input's gradient, or are summed over, as in a weight's.
class ZeroRowSkipper {
public:
  ZeroRowSkipper(BlockShape shape, bool leftTransposed, bool rightTransposed,
                 int threads);

  int64_t scratchBytes() const { return layout.bytes(); }
  /// Whether enough tokens add exactly nothing. Zero times infinity is not
  /// that.
  bool findsZeros(const GemmTask &task);
  /// Runs the task that `findsZeros` last saw. False if oneDNN fails.
  bool run(const GemmTask &task, const FloatGemm &gemm, std::byte *gemmScratch,
           std::byte *scratch) const;

private:
  void gather(Matrix source, int64_t width, std::span<const int64_t> rows,
              Matrix target) const;
  void scatter(Matrix source, std::span<const int64_t> rows,
               const GemmTask &task) const;
  void clearSkipped(const GemmTask &task) const;

  bool sumsTokens;
  int threads;
  /// A token has a row in a, and another in b if summed over, or else in c.
  int64_t tokens, leftWidth, otherWidth;
  /// The tokens that are copied together; 0 if the matmul is not worth it.
  int64_t chunk = 0;
  ScratchLayout layout;
  int64_t otherAt = 0;
  std::vector<uint8_t> isSkipped;
  std::vector<int64_t> kept;
};

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_ZEROROWS_H
