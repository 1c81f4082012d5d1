// The sums op(A) op(B), for the emulated cuBLAS and cuBLASLt.

#ifndef EPL_TEST_EMULATOR_GEMM_H
#define EPL_TEST_EMULATOR_GEMM_H

#include "Floats.h"
#include "Machine.h"

#include <cublas_v2.h>

namespace emulator {

/// Some bytes that the GPU can reach.
struct Region {
  bool overlaps(const Region &other) const {
    return bytes > 0 && other.bytes > 0 &&
           address < other.address + other.bytes &&
           other.address < address + bytes;
  }
  /// Fills both ends with NaNs, as a library may leave anything in a workspace.
  void spoil() const;

  uint64_t address = 0, bytes = 0;
};

/// Checks its alignment and its bounds.
Region workspaceAt(const void *address, uint64_t bytes);

/// Stored by columns. `rows` and `columns` count after the operation.
struct Matrix {
  Matrix(const char *name, cublasOperation_t operation, int64_t rows,
         int64_t columns, cudaDataType type, int64_t leading);

  FloatArray at(uint64_t address) const;
  int64_t indexOf(int64_t row, int64_t column) const {
    return isTransposed ? column + row * leading : row + column * leading;
  }

  const char *name;
  bool isTransposed;
  int64_t rows, columns, leading;
  Format format;
  uint64_t bytes;
};

struct Gemm {
  Gemm(const Matrix &left, const Matrix &b, const Matrix &c,
       cublasComputeType_t precision);

  /// `visit` gets each row and column of the result, and the sum there.
  void
  forEachSum(uint64_t aAddress, uint64_t bAddress, uint64_t resultAddress,
             const std::function<void(int64_t, int64_t, float)> &visit) const;

  Matrix a, b, c;
  bool usesTf32;
};

} // namespace emulator

#endif // EPL_TEST_EMULATOR_GEMM_H
