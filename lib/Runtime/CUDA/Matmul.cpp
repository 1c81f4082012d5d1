// Matmuls of strided matrices, through cuBLAS.

#include "CUDA/LibraryCalls.h"
#include "Support/Messages.h"

#include <cublas_v2.h>

#include <algorithm>
#include <array>

namespace epl::runtime::cuda {

static void check(cublasStatus_t status, const char *call) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLAS failed in ", call, ": ",
         EPL_FIND(Blas, cublasGetStatusString)(status));
}

namespace {

// The header overloads these three for C++, so their types must be named.
using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t,
                            cublasOperation_t, int, int, int, const void *,
                            const void *, cudaDataType, int, const void *,
                            cudaDataType, int, const void *, void *,
                            cudaDataType, int, cublasComputeType_t,
                            cublasGemmAlgo_t);
using StridedGemm = cublasStatus_t(cublasHandle_t, cublasOperation_t,
                                   cublasOperation_t, int, int, int,
                                   const void *, const void *, cudaDataType,
                                   int, long long, const void *, cudaDataType,
                                   int, long long, const void *, void *,
                                   cudaDataType, int, long long, int,
                                   cublasComputeType_t, cublasGemmAlgo_t);
using ListedGemm = cublasStatus_t(cublasHandle_t, cublasOperation_t,
                                  cublasOperation_t, int, int, int,
                                  const void *, const void *const *,
                                  cudaDataType, int, const void *const *,
                                  cudaDataType, int, const void *,
                                  void *const *, cudaDataType, int, int,
                                  cublasComputeType_t, cublasGemmAlgo_t);

cublasHandle_t blasOf(Handles &handles) {
  if (handles.blas)
    return handles.blas.get();
  cublasHandle_t blas = nullptr;
  EPL_CALL(Blas, cublasCreate, &blas);
  handles.blas = {blas, EPL_FIND(Blas, cublasDestroy)};
  EPL_CALL(Blas, cublasSetStream, blas, handles.gpu.compute());
  // The size that NVIDIA recommends from Hopper on. Setting a stream resets it.
  constexpr int64_t workspaceBytes = 32 << 20;
  handles.blasWorkspace = handles.gpu.allocate(workspaceBytes);
  EPL_CALL(Blas, cublasSetWorkspace, blas, handles.blasWorkspace.get(),
           workspaceBytes);
  EPL_CALL(Blas, cublasSetMathMode, blas,
           CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  return blas;
}

int asInt(int64_t number) {
  if (number > INT32_MAX)
    fail("cuBLAS takes sizes and strides up to ", INT32_MAX, ", not ", number);
  return static_cast<int>(number);
}

/// The last two dimensions of an operand, as cuBLAS sees them: by columns.
struct Matrix {
  explicit Matrix(const Operand &operand)
      : rows(asInt(operand.shape[operand.shape.size() - 2])),
        columns(asInt(operand.shape.back())) {
    int64_t down = operand.strides[operand.shape.size() - 2];
    int64_t across = operand.strides.back();
    if ((rows == 1 || down == 1) && (columns == 1 || across >= rows)) {
      leading = asInt(columns == 1 ? rows : across);
    } else {
      operation = CUBLAS_OP_T;
      leading = asInt(rows == 1 ? columns : down);
    }
    if (operand.type != ElementType::F32)
      type = operand.type == ElementType::F16 ? CUDA_R_16F : CUDA_R_16BF;
  }

  int rows, columns, leading;
  cublasOperation_t operation = CUBLAS_OP_N;
  cudaDataType type = CUDA_R_32F;
};

/// Something for each of a, b and c.
template <typename T>
using Triple = std::array<T, 3>;

struct BatchDim {
  int size = 1;
  Triple<int64_t> strides{};
};

/// The batch dimensions, merged where they can be, and the longest last.
std::vector<BatchDim> batchDimsOf(const Triple<Operand> &operands) {
  std::vector<BatchDim> dims;
  for (size_t dim = 0; dim + 2 < operands[2].shape.size(); ++dim) {
    BatchDim next{asInt(operands[2].shape[dim])};
    if (next.size == 1)
      continue;
    bool continues = !dims.empty();
    for (size_t i = 0; i < operands.size(); ++i) {
      next.strides[i] = operands[i].strides[dim];
      continues =
          continues && dims.back().strides[i] == next.strides[i] * next.size;
    }
    if (continues)
      dims.back() = {asInt(int64_t{dims.back().size} * next.size),
                     next.strides};
    else
      dims.push_back(next);
  }
  std::ranges::stable_sort(dims, {}, &BatchDim::size);
  return dims;
}

/// Where the matrices start, for each index of these dimensions.
Triple<std::vector<std::byte *>> startsOf(const Triple<Operand> &operands,
                                          const std::vector<BatchDim> &dims) {
  Triple<std::vector<std::byte *>> starts;
  for (size_t i = 0; i < operands.size(); ++i) {
    starts[i] = {operands[i].data};
    for (const BatchDim &dim : dims) {
      size_t period = starts[i].size();
      for (size_t k = 0; k < period * (dim.size - 1); ++k)
        starts[i].push_back(starts[i][k] +
                            dim.strides[i] * byteWidth(operands[i].type));
    }
  }
  return starts;
}

/// cuBLAS cannot see the pointers of a list, and may assume this of them.
bool areAligned(const std::vector<std::byte *> &starts) {
  return std::ranges::all_of(starts, [](std::byte *start) {
    return asDevicePointer(start) % 16 == 0;
  });
}

struct Matmul {
  void run(const Triple<std::byte *> &at, const BatchDim &batch) const {
    if (batch.size == 1)
      return check(EPL_FIND_AS(Blas, Gemm, cublasGemmEx)(
                       blas, a.operation, b.operation, c.rows, c.columns,
                       a.columns, &alpha, at[0], a.type, a.leading, at[1],
                       b.type, b.leading, &beta, at[2], c.type, c.leading,
                       precision, CUBLAS_GEMM_DEFAULT),
                   "cublasGemmEx");
    check(EPL_FIND_AS(Blas, StridedGemm, cublasGemmStridedBatchedEx)(
              blas, a.operation, b.operation, c.rows, c.columns, a.columns,
              &alpha, at[0], a.type, a.leading, batch.strides[0], at[1], b.type,
              b.leading, batch.strides[1], &beta, at[2], c.type, c.leading,
              batch.strides[2], batch.size, precision, CUBLAS_GEMM_DEFAULT),
          "cublasGemmStridedBatchedEx");
  }

  /// `lists` has `count` pointers for each of a, b and c.
  void runListed(void *const *lists, int count) const {
    check(EPL_FIND_AS(Blas, ListedGemm, cublasGemmBatchedEx)(
              blas, a.operation, b.operation, c.rows, c.columns, a.columns,
              &alpha, lists, a.type, a.leading, lists + count, b.type,
              b.leading, &beta, lists + 2 * int64_t{count}, c.type, c.leading,
              count, precision, CUBLAS_GEMM_DEFAULT),
          "cublasGemmBatchedEx");
  }

  cublasHandle_t blas;
  Matrix a, b, c;
  cublasComputeType_t precision;
  float alpha, beta;
};

} // namespace

void Call::multiply(const Operand &a, const Operand &b, const Operand &c,
                    bool accumulates) {
  // cuBLAS writes only by columns, and a result by rows is its transpose's.
  Triple<Operand> operands{a, b, c};
  if (Matrix(c).operation == CUBLAS_OP_T)
    operands = {b.transposed(), a.transposed(), c.transposed()};
  Matmul product{blasOf(handles),
               Matrix(operands[0]),
               Matrix(operands[1]),
               Matrix(operands[2]),
               handles.allowsTf32 && a.type == ElementType::F32
                   ? CUBLAS_COMPUTE_32F_FAST_TF32
                   : CUBLAS_COMPUTE_32F,
               1,
               accumulates ? 1.0F : 0.0F};
  if (scratch == nullptr)
    return;

  std::vector<BatchDim> dims = batchDimsOf(operands);
  if (dims.size() > 1) {
    std::vector<std::byte *> lists;
    for (const std::vector<std::byte *> &list : startsOf(operands, dims))
      lists.insert(lists.end(), list.begin(), list.end());
    if (areAligned(lists)) {
      Memory onGpu = gpu.upload(static_cast<const void *>(lists.data()),
                                lists.size() * sizeof(void *));
      steps.emplace_back([=, count = asInt(std::ssize(lists) / 3)] {
        product.runListed(reinterpret_cast<void *const *>(onGpu.get()), count);
      });
      return;
    }
  }
  BatchDim longest;
  if (!dims.empty()) {
    longest = dims.back();
    dims.pop_back();
  }
  steps.emplace_back([=, starts = startsOf(operands, dims)] {
    for (size_t k = 0; k < starts[0].size(); ++k)
      product.run({starts[0][k], starts[1][k], starts[2][k]}, longest);
  });
}

} // namespace epl::runtime::cuda
