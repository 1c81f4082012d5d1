// What the kernels of the .cu files take. Both the host and the GPU read this.

#ifndef EPL_RUNTIME_CUDA_KERNELARGUMENTS_H
#define EPL_RUNTIME_CUDA_KERNELARGUMENTS_H

#include <cstdint>

namespace epl::runtime::cuda {

inline constexpr int blockThreads = 128;

enum class FloatType : int32_t { F32, F16, BF16 };

struct Floats {
  void *data;
  FloatType type;
};

/// Four bytes or eight.
struct StoreArguments {
  void *target;
  const uint64_t *bits;
  int32_t bytes;
};

/// The first check that failed. Checks count from 1.
struct BadIndexRecord {
  int32_t check;
  int64_t value;
};

struct CheckArguments {
  const void *indices;
  int64_t count, limit;
  bool isI64;
  int32_t check;
  BadIndexRecord *record;
};

inline constexpr int maxCopyDims = 5;

/// The last dimension goes across threads.
struct CopyArguments {
  Floats source, target;
  int64_t count;
  int64_t shape[maxCopyDims];
  int64_t sourceStrides[maxCopyDims], targetStrides[maxCopyDims];
};

struct WindowAxis {
  int32_t input, output, taps, stride, dilation, low;
};

/// Images are channels-last. `count` is that of `result`.
struct PoolArguments {
  Floats image, grad, result;
  int64_t count, channels;
  WindowAxis axes[3];
  bool isMax;
};

/// A tensor [B, H, T, ...] whose last stride is 1. Null if it is absent.
struct Rows {
  void *data;
  int64_t batchStride, headStride, rowStride;
};

/// How attention turns matmuls into probabilities.
struct ScoreRule {
  int32_t heads, allRows, allKeys;
  /// Of f32, as is `lse`.
  Rows bias;
  /// Their rows are single elements.
  Rows lse, positions;
  const uint64_t *key;
  float scale, dropout;
  bool causal;
};

/// One block of attention's scores: `rows` queries of every head, from
/// `firstRow`, by the first `keys` keys. Blocks are [B, H, rows, pitch].
struct ScoreArguments {
  ScoreRule rule;
  int64_t rowCount; // B * H * rows
  int32_t rows, firstRow, keys, pitch;
  /// How many threads share a row: a power of two, up to a warp.
  int32_t team;
  const float *scores;
  void *probabilities;

  // For the gradient only.
  const float *probabilityGrads;
  void *scoreGrads;
  Rows out, outGrad;
  int32_t width;
};

/// How many queries, or keys, a block of FusedAttention.cu owns.
inline constexpr int fusedRows = blockThreads / 2;

/// What the gradient of the keys needs to know of a query.
struct alignas(16) RowSummary {
  float lse, overlap, share;
};

struct FusedArguments {
  ScoreRule rule;
  Rows q, k, v, out;

  // For the gradient only.
  Rows outGrad, qGrad, kGrad, vGrad;
  /// [B, H, T], with T rounded up to `fusedRows`.
  RowSummary *summaries;
};

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_KERNELARGUMENTS_H
