// What attention's .cu files share.

#ifndef EPL_RUNTIME_CUDA_ATTENTIONSUPPORT_H
#define EPL_RUNTIME_CUDA_ATTENTIONSUPPORT_H

#include "AttentionArguments.h"
#include "KernelSupport.h"
#include "epl/Support/Random.h"

extern "C" __attribute__((device)) float __nv_expf(float);
extern "C" __attribute__((device)) float __nv_logf(float);

namespace epl::runtime::cuda {

template <typename T>
DEVICE T lesser(T x, T y) {
  return x < y ? x : y;
}

template <typename T>
DEVICE T greater(T x, T y) {
  return x > y ? x : y;
}

template <typename T>
DEVICE T *rowIn(const Rows &rows, int32_t batch, int32_t head, int32_t row) {
  return static_cast<T *>(rows.data) + batch * rows.batchStride +
         head * rows.headStride + row * rows.rowStride;
}

/// The number of a head's first query in its whole sequence.
DEVICE int32_t firstQueryOf(const ScoreRule &rule, int32_t batch,
                            int32_t head) {
  return rule.wholeRows == 0 ? 0
                             : static_cast<int32_t>(*rowIn<int64_t>(
                                   rule.positions, batch, head, 1));
}

/// The rows that dropout numbers for each head.
DEVICE int32_t rowsPerHead(const ScoreRule &rule) {
  return rule.wholeRows == 0 ? rule.allRows : rule.wholeRows;
}

/// The same as `uniformAt(key, position) < rate`, without a conversion.
DEVICE bool isDropped(const ScoreRule &rule, uint64_t key, uint64_t position) {
  return random::bitsAt(key, position) >> 8 < rule.dropBelow;
}

/// Combines the values of `team` neighbouring threads. A whole warp must call
/// it.
template <typename T, typename Combine>
DEVICE T combineAcross(int32_t team, T value, Combine combine) {
  struct Words {
    int32_t each[sizeof(T) / 4];
  };
  for (int32_t bit = 1; bit < team; bit *= 2) {
    auto words = __builtin_bit_cast(Words, value);
#pragma unroll
    for (int32_t &word : words.each)
      word = __nvvm_shfl_sync_bfly_i32(~0U, word, bit, 31);
    value = combine(value, __builtin_bit_cast(T, words));
  }
  return value;
}

DEVICE float sumAcross(int32_t team, float value) {
  return combineAcross(team, value, [](float x, float y) { return x + y; });
}

DEVICE float maxAcross(int32_t team, float value) {
  return combineAcross(team, value,
                       [](float x, float y) { return __builtin_fmaxf(x, y); });
}

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_ATTENTIONSUPPORT_H
