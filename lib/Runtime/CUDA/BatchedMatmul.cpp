// Batches of matmuls, through cuBLAS.

#include "CUDA/Matmul.h"
#include "Support/Messages.h"

#include <algorithm>

namespace epl::runtime::cuda {

namespace {

/// With less, cuBLAS may fail for want of memory.
constexpr int64_t minWorkspaceBytes = 16 << 10;

// The header overloads these two for C++, so their types must be named.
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
  handles.minBlasWorkspace = handles.gpu.allocate(minWorkspaceBytes);
  EPL_CALL(Blas, cublasSetMathMode, blas,
           CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  return blas;
}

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

struct Gemm {
  void run(const Triple<std::byte *> &at, const BatchDim &batch) const {
    EPL_CALL(Blas, cublasSetWorkspace, blas, workspace, workspaceBytes);
    check(EPL_FIND_AS(Blas, StridedGemm, cublasGemmStridedBatchedEx)(
              blas, a.operation, b.operation, c.rows, c.columns, a.columns,
              &alpha, at[0], a.type, a.leading, batch.strides[0], at[1], b.type,
              b.leading, batch.strides[1], &beta, at[2], c.type, c.leading,
              batch.strides[2], batch.size, precision, CUBLAS_GEMM_DEFAULT),
          "cublasGemmStridedBatchedEx");
  }

  /// `lists` has `count` pointers for each of a, b and c.
  void runListed(void *const *lists, int count) const {
    EPL_CALL(Blas, cublasSetWorkspace, blas, workspace, workspaceBytes);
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
  std::byte *workspace;
  int64_t workspaceBytes;
};

} // namespace

void addBatchedMatmul(Call &call, const Triple<Operand> &operands,
                      bool accumulates) {
  Gemm gemm{blasOf(call.handles),
            Matrix(operands[0]),
            Matrix(operands[1]),
            Matrix(operands[2]),
            computeTypeOf(call, operands[0]),
            1,
            accumulates ? 1.0F : 0.0F,
            call.spare(),
            call.spareBytes()};
  if (gemm.workspaceBytes < minWorkspaceBytes) {
    gemm.workspace = call.handles.minBlasWorkspace.get();
    gemm.workspaceBytes = minWorkspaceBytes;
  }

  std::vector<BatchDim> dims = batchDimsOf(operands);
  if (dims.size() > 1) {
    std::vector<std::byte *> lists;
    for (const std::vector<std::byte *> &list : startsOf(operands, dims))
      lists.insert(lists.end(), list.begin(), list.end());
    if (areAligned(lists)) {
      Memory onGpu = call.gpu.upload(static_cast<const void *>(lists.data()),
                                     lists.size() * sizeof(void *));
      call.steps.emplace_back([=, count = asInt(std::ssize(lists) / 3)] {
        gemm.runListed(reinterpret_cast<void *const *>(onGpu.get()), count);
      });
      return;
    }
  }
  BatchDim longest = dims.back();
  dims.pop_back();
  call.steps.emplace_back([=, starts = startsOf(operands, dims)] {
    for (size_t k = 0; k < starts[0].size(); ++k)
      gemm.run({starts[0][k], starts[1][k], starts[2][k]}, longest);
  });
}

} // namespace epl::runtime::cuda
