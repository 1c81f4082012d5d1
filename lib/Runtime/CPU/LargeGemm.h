// One thread's share of a large matmul, cut into blocks for the caches.

#ifndef EPL_LIB_RUNTIME_CPU_LARGEGEMM_H
#define EPL_LIB_RUNTIME_CPU_LARGEGEMM_H

#include "BlockGemm.h"

namespace epl::runtime::cpu {

/// A matrix as BLAS sees it.
struct Matrix {
  float *data;
  int64_t leading;
  bool transposed;

  /// The part from this element on.
  Matrix from(int64_t row, int64_t column) const {
    return {data +
                (transposed ? column * leading + row : row * leading + column),
            leading, transposed};
  }
};

/// The floats of workspace that `multiplyLarge` needs.
int64_t largeGemmWorkspace(BlockShape shape, bool leftTransposed);

/// c = a * b, or c += a * b. It takes whole panels of columns, and no
/// transposed c.
void multiplyLarge(BlockShape shape, Matrix a, Matrix b, Matrix c,
                   float *workspace, Update update);

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_LARGEGEMM_H
