// What attention's kernels take. Both the host and the GPU read this.

#ifndef EPL_RUNTIME_CUDA_ATTENTIONARGUMENTS_H
#define EPL_RUNTIME_CUDA_ATTENTIONARGUMENTS_H

#include "KernelArguments.h"
#include "epl/Support/AttentionTiles.h"

namespace epl::runtime::cuda {

/// A tensor [B, H, T, ...] whose last stride is 1. Null if it is absent.
struct Rows {
  void *data;
  int64_t batchStride, headStride, rowStride;
};

/// How attention turns matmuls into probabilities.
struct ScoreRule {
  int32_t heads, allRows, allKeys;
  /// Key j is visible to query i only where low <= j - i <= high.
  int32_t low, high;
  /// Above 0, each head is a block of so many queries, and i counts from the
  /// second of its `positions`.
  int32_t wholeRows;
  float scale;
  /// Dropout drops a probability whose 24 random bits are below `dropBelow`,
  /// and multiplies the others by `keptGain`.
  uint32_t dropBelow;
  float keptGain;
  const uint64_t *key;
  /// Of f32. The rows of `lse` are single elements.
  Rows bias, lse;
  /// Of i64. Their rows are single elements.
  Rows positions, querySegments, keySegments;
};

/// One block of attention's scores: `rows` queries of every head, from
/// `firstRow`, by `keys` keys from `firstKey`. Blocks are [B, H, rows, pitch].
struct ScoreArguments {
  ScoreRule rule;
  int64_t rowCount; // B * H * rows
  int32_t rows, firstRow, keys, firstKey, pitch;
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

using attention::fusedRows;
static_assert(fusedRows == blockThreads / 32 * 16, "a warp owns 16 rows");

/// What the gradient of the keys needs to know of a query.
struct alignas(16) RowSummary {
  float lse, overlap, share;
};
static_assert(sizeof(RowSummary) == attention::summaryBytes);

enum class FusedKernel : uint8_t { Attend, QueryGrad, KeyGrad };

/// Among how many blocks a kernel divides the columns of its results. Each of
/// them computes the scores again, but its sums then fit in registers.
constexpr int columnParts(FusedKernel kernel, int width) {
  if (width <= 128 || kernel == FusedKernel::Attend)
    return 1;
  return kernel == FusedKernel::QueryGrad ? 2 : 4;
}

struct FusedArguments {
  ScoreRule rule;
  /// How many of the query's heads share one of the key's.
  int32_t group;
  /// At most the kernel's own width.
  int32_t keyWidth, valueWidth;
  Rows q, k, v, out;

  // For the gradient only.
  Rows outGrad, qGrad, kGrad, vGrad;
  /// [B, H, T], with T rounded up to `fusedRows`.
  RowSummary *summaries;
};

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_ATTENTIONARGUMENTS_H
