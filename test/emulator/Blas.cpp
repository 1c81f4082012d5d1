// Emulates cuBLAS: C = alpha op(A) op(B) + beta C, all stored by columns.

#include "Gemm.h"

#include <algorithm>
#include <array>

using namespace emulator;

struct cublasContext { // NOLINT(readability-identifier-naming)
  CUstream stream = nullptr;
  Region workspace;
};

namespace {

using Addresses = std::array<uint64_t, 3>;

class BatchedGemm : Gemm {
public:
  BatchedGemm(cublasOperation_t onA, cublasOperation_t onB, int m, int n, int k,
              const void *alpha, cudaDataType aType, int lda,
              cudaDataType bType, int ldb, const void *beta, cudaDataType cType,
              int ldc, cublasComputeType_t precision)
      : Gemm({"A", onA, m, k, aType, lda}, {"B", onB, k, n, bType, ldb},
             {"C", CUBLAS_OP_N, m, n, cType, ldc}, precision),
        alpha(*static_cast<const float *>(alpha)),
        beta(*static_cast<const float *>(beta)) {}

  /// `addressesOf` is asked when the work runs.
  void enqueue(cublasHandle_t handle, int count,
               std::function<Addresses(int64_t)> addressesOf) const {
    require(count > 0, "a batch of ", count);
    trace('K');
    machine().enqueueNow(
        handle->stream, [*this, count, workspace = handle->workspace,
                         addressesOf = std::move(addressesOf)] {
          workspace.spoil();
          std::vector<uint64_t> results;
          for (int64_t i = 0; i < count; ++i) {
            Addresses addresses = addressesOf(i);
            run(addresses);
            results.push_back(addresses[2]);
          }
          std::ranges::sort(results);
          require(std::ranges::adjacent_find(results) == results.end(),
                  "two products of a batch have one result");
        });
  }

  Addresses strided(Addresses first, std::array<long long, 3> strides,
                    int64_t index) const {
    return {first[0] + index * strides[0] * widthOf(a.format),
            first[1] + index * strides[1] * widthOf(b.format),
            first[2] + index * strides[2] * widthOf(c.format)};
  }

private:
  void run(const Addresses &at) const {
    FloatArray result = c.at(at[2]);
    forEachSum(
        at[0], at[1], at[2], [&](int64_t row, int64_t column, float sum) {
          int64_t index = c.indexOf(row, column);
          result.set(index,
                     alpha * sum + (beta == 0 ? 0 : beta * result.get(index)));
        });
  }

  float alpha, beta;
};

template <typename Input, typename Output>
Addresses addressesOf(Input *a, Input *b, Output *c) {
  return {reinterpret_cast<uint64_t>(a), reinterpret_cast<uint64_t>(b),
          reinterpret_cast<uint64_t>(c)};
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming)

const char *cublasGetStatusString(cublasStatus_t) {
  return "refused by the emulator";
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  return guarded(CUBLAS_STATUS_NOT_INITIALIZED, [&] {
    machine().gpu();
    *handle = new cublasContext;
  });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *memory,
                                  size_t bytes) {
  return guarded(CUBLAS_STATUS_INVALID_VALUE, [&] {
    require(bytes >= 16 << 10,
            "with a workspace under 16 KiB, cuBLAS may fail");
    handle->workspace = workspaceAt(memory, bytes);
  });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t mode) {
  return guarded(CUBLAS_STATUS_INVALID_VALUE, [&] {
    require((mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) ==
                CUBLAS_DEFAULT_MATH,
            "math mode ", mode, " is not emulated");
  });
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t onA, cublasOperation_t onB, int m,
    int n, int k, const void *alpha, const void *a, cudaDataType aType, int lda,
    long long aStride, const void *b, cudaDataType bType, int ldb,
    long long bStride, const void *beta, void *c, cudaDataType cType, int ldc,
    long long cStride, int count, cublasComputeType_t precision,
    cublasGemmAlgo_t) {
  return guarded(CUBLAS_STATUS_INVALID_VALUE, [&] {
    BatchedGemm gemm(onA, onB, m, n, k, alpha, aType, lda, bType, ldb, beta,
                     cType, ldc, precision);
    gemm.enqueue(handle, count, [=](int64_t index) {
      return gemm.strided(addressesOf(a, b, c), {aStride, bStride, cStride},
                          index);
    });
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t onA,
                            cublasOperation_t onB, int m, int n, int k,
                            const void *alpha, const void *a,
                            cudaDataType aType, int lda, const void *b,
                            cudaDataType bType, int ldb, const void *beta,
                            void *c, cudaDataType cType, int ldc,
                            cublasComputeType_t precision,
                            cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, onA, onB, m, n, k, alpha, a, aType,
                                    lda, 0, b, bType, ldb, 0, beta, c, cType,
                                    ldc, 0, 1, precision, algorithm);
}

cublasStatus_t cublasGemmBatchedEx(
    cublasHandle_t handle, cublasOperation_t onA, cublasOperation_t onB, int m,
    int n, int k, const void *alpha, const void *const a[], cudaDataType aType,
    int lda, const void *const b[], cudaDataType bType, int ldb,
    const void *beta, void *const c[], cudaDataType cType, int ldc, int count,
    cublasComputeType_t precision, cublasGemmAlgo_t) {
  return guarded(CUBLAS_STATUS_INVALID_VALUE, [&] {
    BatchedGemm(onA, onB, m, n, k, alpha, aType, lda, bType, ldb, beta, cType,
                ldc, precision)
        .enqueue(handle, count, [=](int64_t index) {
          Addresses addresses = addressesOf(a, b, c);
          for (uint64_t &address : addresses) {
            std::memcpy(&address, machine().contentsOf(address + 8 * index, 8),
                        8);
            require(address % (k % 8 == 0 ? 16 : (k % 2 == 0 ? 4 : 1)) == 0,
                    "a pointer of a batch is not aligned for k = ", k);
          }
          return addresses;
        });
  });
}

// NOLINTEND(readability-identifier-naming)
