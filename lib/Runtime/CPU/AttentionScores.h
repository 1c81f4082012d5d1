// The elementwise part of attention, on one block of whole rows of scores.

#ifndef EPL_LIB_RUNTIME_CPU_ATTENTIONSCORES_H
#define EPL_LIB_RUNTIME_CPU_ATTENTIONSCORES_H

#include "Support.h"

namespace epl::runtime::cpu {

/// How one head turns matmuls of queries and keys into probabilities.
struct ScoreRule {
  int64_t keyCount = 0;
  float scale = 1;
  /// Key j is visible to query i only where low <= j - i <= high, and where
  /// their segments, if any, are equal.
  int64_t low = 0, high = 0;
  const int64_t *querySegments = nullptr, *keySegments = nullptr;
  const float *bias = nullptr;
  int64_t biasStride = 0;
  float dropout = 0;
  uint64_t randomKey = 0;
  uint64_t firstPosition = 0;
};

/// Smaller blocks waste less above a causal diagonal; larger ones add to the
/// gradients of keys and values less often.
inline constexpr int64_t maxBlockRows = 32;

/// Some queries, and the keys outside which their probabilities are all zero.
struct ScoreBlock {
  Range queries;
  Range keys;             // begins at a multiple of maxLanes
  int64_t firstShown = 0; // the keys before it only fill the first vector
  /// Whether segments hide any score from `firstShown` on.
  bool mixesSegments = false;

  /// The length of a row in memory.
  int64_t width() const;
};

ScoreBlock findScoreBlock(const ScoreRule &rule, Range queries);

/// Replaces matmuls by probabilities, after dropout, and stores each row's
/// log-sum-exp.
void applySoftmax(const ScoreRule &rule, ScoreBlock block, float *scores,
                  float *lse, int64_t lseStride);

/// Replaces matmuls by probabilities as `applySoftmax` does, and the gradients
/// of those by the gradients of the matmuls. `scores` needs one spare row.
void applySoftmaxGrad(const ScoreRule &rule, ScoreBlock block, float *scores,
                      float *gradients, const float *lse, int64_t lseStride);

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_ATTENTIONSCORES_H
