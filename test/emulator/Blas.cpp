// The double of cuBLAS: C = alpha op(A) op(B) + beta C, all stored by columns.

#include "Floats.h"
#include "Machine.h"

#include <cublas_v2.h>

#include <algorithm>
#include <array>

using namespace emulator;

struct cublasContext { // NOLINT(readability-identifier-naming)
  CUstream stream = nullptr;
};

namespace {

struct Matrix {
  Matrix(const char *name, cublasOperation_t operation, int rows, int columns,
         cudaDataType type, int leading)
      : name(name), isTransposed(operation != CUBLAS_OP_N), leading(leading),
        format(type == CUDA_R_32F
                   ? Format::F32
                   : (type == CUDA_R_16F ? Format::F16 : Format::BF16)) {
    require(type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF,
            "the type of ", name, " is not emulated");
    if (isTransposed)
      std::swap(rows, columns);
    require(leading >= std::max(rows, 1), "the leading dimension of ", name,
            " is ", leading, ", less than its ", rows, " stored rows");
    bytes = (int64_t{leading} * (columns - 1) + rows) *
            tensorParallelSizeOf(format);
  }

  FloatArray at(uint64_t address) const {
    require(address % tensorParallelSizeOf(format) == 0, name,
            " is not aligned");
    return {machine().contentsOf(address, bytes), format};
  }
  int64_t indexOf(int64_t row, int64_t column) const {
    return isTransposed ? column + row * leading : row + column * leading;
  }

  const char *name;
  bool isTransposed;
  int leading;
  Format format;
  uint64_t bytes;
};

using Addresses = std::array<uint64_t, 3>;

class Gemm {
public:
  Gemm(cublasOperation_t onA, cublasOperation_t onB, int m, int n, int k,
       const void *alpha, cudaDataType aType, int lda, cudaDataType bType,
       int ldb, const void *beta, cudaDataType cType, int ldc,
       cublasComputeType_t precision)
      : m(m), n(n), k(k), a("A", withFault(onA), m, k, aType, lda),
        b("B", onB, k, n, bType, ldb), c("C", CUBLAS_OP_N, m, n, cType, ldc),
        alpha(*static_cast<const float *>(alpha)),
        beta(*static_cast<const float *>(beta)),
        usesTf32(precision == CUBLAS_COMPUTE_32F_FAST_TF32) {
    require(m > 0 && n > 0 && k > 0, "a product of no elements");
    require(aType == bType && (cType == aType || cType == CUDA_R_32F) &&
                (precision == CUBLAS_COMPUTE_32F ||
                 (usesTf32 && aType == CUDA_R_32F)),
            "cuBLAS has no product of these types");
  }

  /// `addressesOf` is asked when the work runs.
  void enqueue(cublasHandle_t handle, int count,
               std::function<Addresses(int64_t)> addressesOf) const {
    require(count > 0, "a batch of ", count);
    trace('K');
    machine().enqueueNow(
        handle->stream, [*this, count, addressesOf = std::move(addressesOf)] {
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
    return {first[0] + index * strides[0] * tensorParallelSizeOf(a.format),
            first[1] + index * strides[1] * tensorParallelSizeOf(b.format),
            first[2] + index * strides[2] * tensorParallelSizeOf(c.format)};
  }

private:
  static cublasOperation_t withFault(cublasOperation_t operation) {
    if (settings().fault != "transpose")
      return operation;
    return operation == CUBLAS_OP_N ? CUBLAS_OP_T : CUBLAS_OP_N;
  }

  float factor(float value) const { return usesTf32 ? toTf32(value) : value; }

  void run(const Addresses &at) const {
    for (auto [input, bytes] : {std::pair(at[0], a.bytes), {at[1], b.bytes}})
      require(input + bytes <= at[2] || at[2] + c.bytes <= input,
              "C overlaps a factor");
    FloatArray left = a.at(at[0]), right = b.at(at[1]), result = c.at(at[2]);
    std::vector<float> packed(int64_t{m} * k), sums(m);
    for (int64_t l = 0; l < k; ++l)
      for (int64_t i = 0; i < m; ++i)
        packed[l * m + i] = factor(left.get(a.indexOf(i, l)));
    for (int64_t j = 0; j < n; ++j) {
      std::ranges::fill(sums, 0);
      for (int64_t l = 0; l < k; ++l) {
        float weight = factor(right.get(b.indexOf(l, j)));
        for (int64_t i = 0; i < m; ++i)
          sums[i] += packed[l * m + i] * weight;
      }
      for (int64_t i = 0; i < m; ++i) {
        int64_t index = c.indexOf(i, j);
        result.set(index, alpha * sums[i] +
                              (beta == 0 ? 0 : beta * result.get(index)));
      }
    }
  }

  int m, n, k;
  Matrix a, b, c;
  float alpha, beta;
  bool usesTf32;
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

cublasStatus_t cublasSetWorkspace(cublasHandle_t, void *memory, size_t bytes) {
  return guarded(CUBLAS_STATUS_INVALID_VALUE, [&] {
    require(reinterpret_cast<uint64_t>(memory) % 256 == 0,
            "the workspace is not aligned to 256 bytes");
    machine().contentsOf(memory, bytes);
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
    Gemm gemm(onA, onB, m, n, k, alpha, aType, lda, bType, ldb, beta, cType,
              ldc, precision);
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
    Gemm(onA, onB, m, n, k, alpha, aType, lda, bType, ldb, beta, cType, ldc,
         precision)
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
