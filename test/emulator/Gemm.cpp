#include "Gemm.h"

#include <algorithm>

namespace emulator {

void Region::spoil() const {
  if (bytes == 0)
    return;
  uint64_t end = std::min<uint64_t>(bytes, 64 << 10);
  std::byte *contents = machine().contentsOf(address, bytes);
  std::memset(contents, 0xff, end);
  std::memset(contents + bytes - end, 0xff, end);
}

Region workspaceAt(const void *address, uint64_t bytes) {
  Region workspace{reinterpret_cast<uint64_t>(address), bytes};
  if (bytes > 0) {
    require(workspace.address % 256 == 0,
            "the workspace is not aligned to 256 bytes");
    machine().contentsOf(address, bytes);
  }
  return workspace;
}

static Format formatOf(const char *name, cudaDataType type) {
  switch (type) {
  case CUDA_R_32F:
    return Format::F32;
  case CUDA_R_16F:
    return Format::F16;
  case CUDA_R_16BF:
    return Format::BF16;
  case CUDA_R_8F_E4M3:
    return Format::E4M3;
  case CUDA_R_8F_E5M2:
    return Format::E5M2;
  default:
    throw Violation(concat("the type of ", name, " is not emulated"));
  }
}

/// What cuBLASLt's guide demands of a matmul in fp8 on Ada and Hopper.
static void checkFp8(const Gemm &gemm, cublasComputeType_t precision) {
  const auto &[a, b, c, usesTf32] = gemm;
  require(settings().arch >= 89, "this GPU has no fp8");
  require(widthOf(b.format) == 1 && widthOf(c.format) > 1 &&
              (a.format == Format::E4M3 || b.format == Format::E4M3) &&
              precision == CUBLAS_COMPUTE_32F,
          "cuBLAS has no matmul of these types");
  require(a.isTransposed && !b.isTransposed,
          "in fp8, A must be transposed and B must not");
  auto width = static_cast<int64_t>(widthOf(c.format));
  for (int64_t bytes :
       {a.columns, a.leading, b.leading, c.rows * width, c.leading * width})
    require(bytes % 16 == 0, "in fp8, sizes must be multiples of 16 bytes");
}

Matrix::Matrix(const char *name, cublasOperation_t operation, int64_t rows,
               int64_t columns, cudaDataType type, int64_t leading)
    : name(name), isTransposed(operation != CUBLAS_OP_N), rows(rows),
      columns(columns), leading(leading), format(formatOf(name, type)) {
  require(rows > 0 && columns > 0, name, " has no elements");
  if (isTransposed)
    std::swap(rows, columns);
  require(leading >= rows, "the leading dimension of ", name, " is ", leading,
          ", less than its ", rows, " stored rows");
  bytes = (leading * (columns - 1) + rows) * widthOf(format);
}

FloatArray Matrix::at(uint64_t address) const {
  require(address % (widthOf(format) == 1 ? 16 : widthOf(format)) == 0, name,
          " is not aligned");
  return {machine().contentsOf(address, bytes), format};
}

Gemm::Gemm(const Matrix &left, const Matrix &b, const Matrix &c,
           cublasComputeType_t precision)
    : a(left), b(b), c(c), usesTf32(precision == CUBLAS_COMPUTE_32F_FAST_TF32) {
  require(a.rows == c.rows && a.columns == b.rows && b.columns == c.columns,
          "the sizes of a matmul do not match");
  if (widthOf(a.format) == 1)
    checkFp8(*this, precision);
  else
    require(a.format == b.format &&
                (c.format == a.format || c.format == Format::F32) &&
                (precision == CUBLAS_COMPUTE_32F ||
                 (usesTf32 && a.format == Format::F32)),
            "cuBLAS has no matmul of these types");
  if (settings().fault == "transpose") {
    require(a.rows == a.columns, "A has the wrong operation for its sizes");
    a.isTransposed = !a.isTransposed;
  }
}

void Gemm::forEachSum(
    uint64_t aAddress, uint64_t bAddress, uint64_t resultAddress,
    const std::function<void(int64_t, int64_t, float)> &visit) const {
  Region result{resultAddress, c.bytes};
  require(!result.overlaps({aAddress, a.bytes}) &&
              !result.overlaps({bAddress, b.bytes}),
          "the result overlaps a factor");
  auto factor = [&](float value) { return usesTf32 ? toTf32(value) : value; };
  FloatArray left = a.at(aAddress), right = b.at(bAddress);
  int64_t m = a.rows, k = a.columns;
  std::vector<float> packed(m * k), sums(m);
  for (int64_t l = 0; l < k; ++l)
    for (int64_t i = 0; i < m; ++i)
      packed[l * m + i] = factor(left.get(a.indexOf(i, l)));
  for (int64_t j = 0; j < c.columns; ++j) {
    std::ranges::fill(sums, 0);
    for (int64_t l = 0; l < k; ++l) {
      float weight = factor(right.get(b.indexOf(l, j)));
      for (int64_t i = 0; i < m; ++i)
        sums[i] += packed[l * m + i] * weight;
    }
    for (int64_t i = 0; i < m; ++i)
      visit(i, j, sums[i]);
  }
}

} // namespace emulator
