// What the matmuls through cuBLASLt and the batched ones through cuBLAS share.

#ifndef EPL_RUNTIME_CUDA_MATMUL_H
#define EPL_RUNTIME_CUDA_MATMUL_H

#include "CUDA/LibraryCalls.h"

#include <cublas_v2.h>

#include <array>

namespace epl::runtime::cuda {

/// Something for each of a, b and c.
template <typename T>
using Triple = std::array<T, 3>;

void check(cublasStatus_t status, const char *call);

/// Fails if it is too large for cuBLAS.
int asInt(int64_t number);

/// The last two dimensions of an operand, as cuBLAS sees them: by columns.
struct Matrix {
  explicit Matrix(const Operand &operand);

  int rows, columns, leading;
  cublasOperation_t operation = CUBLAS_OP_N;
  cudaDataType type = CUDA_R_32F;
};

cublasComputeType_t computeTypeOf(const Call &call, const Operand &factor);

/// c must lie by columns.
void addBatchedMatmul(Call &call, const Triple<Operand> &operands,
                      bool accumulates);

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_MATMUL_H
