// The softmax between the matmuls of the unfused attention, and its gradient.

#include "AttentionSupport.h"

// Told that one block at a time will do, ptxas does not spill to fit more.
#define KERNEL                                                                 \
  extern "C" __attribute__((global, launch_bounds(blockThreads, 1))) void

using namespace epl::runtime::cuda;

namespace {

/// One thread's part in a row of scores, whose columns count from the block's
/// first key. Threads past the last row have no keys, but still join their
/// warp's shuffles.
struct ScoreRow {
  DEVICE explicit ScoreRow(const ScoreArguments &a) : a(a), rule(a.rule) {
    int64_t number = threadNumber() >> __builtin_ctz(a.team);
    member = threadInBlock() & (a.team - 1);
    isReal = number < a.rowCount;
    auto row = static_cast<uint32_t>(isReal ? number : 0);
    start = int64_t{row} * a.pitch;
    query = a.firstRow + row % a.rows;
    head = row / a.rows % rule.heads;
    batch = row / a.rows / rule.heads;
    keys = isReal ? a.keys : 0;
    int32_t place = firstQueryOf(rule, batch, head) + query;
    begin = greater(place + rule.low - a.firstKey, 0);
    end = lesser(place + rule.high + 1 - a.firstKey, keys);
    bias = in<float>(rule.bias) + a.firstKey;
    segments = rowIn<int64_t>(rule.keySegments, batch, head, a.firstKey);
    if (rule.keySegments.data)
      segment = *in<int64_t>(rule.querySegments);
    if (rule.dropBelow > 0) {
      firstDraw =
          (*rowIn<int64_t>(rule.positions, batch, head, 0) * rowsPerHead(rule) +
           place) *
              rule.allKeys +
          a.firstKey;
      key = *rule.key;
    }
  }

  template <typename T>
  DEVICE T *in(const Rows &rows) const {
    return rowIn<T>(rows, batch, head, query);
  }

  DEVICE float score(int32_t j) const {
    if (j < begin || j >= end ||
        (rule.keySegments.data && segments[j] != segment))
      return -infinity;
    return a.scores[start + j] * rule.scale + (rule.bias.data ? bias[j] : 0);
  }

  /// What dropout multiplies a probability by.
  DEVICE float kept(int32_t j) const {
    if (rule.dropBelow == 0)
      return 1;
    return isDropped(rule, key, firstDraw + j) ? 0 : rule.keptGain;
  }

  /// The sum of the row's exponentials, or 1 if every key is hidden.
  DEVICE float total(float shift) const {
    float sum = 0;
    for (int32_t j = begin + member; j < end; j += a.team)
      sum += __nv_expf(score(j) - shift);
    sum = sumAcross(a.team, sum);
    return sum == 0 ? 1 : sum;
  }

  const ScoreArguments &a;
  const ScoreRule &rule;
  bool isReal;
  int32_t member, batch, head, query, keys;
  /// The columns in the query's band.
  int32_t begin, end;
  int64_t start, segment = 0;
  const float *bias;
  const int64_t *segments;
  uint64_t firstDraw = 0, key = 0;
};

template <typename Element>
DEVICE void softmax(const ScoreArguments &a) {
  ScoreRow row(a);
  float most = -infinity;
  for (int32_t j = row.begin + row.member; j < row.end; j += a.team)
    most = __builtin_fmaxf(most, row.score(j));
  most = maxAcross(a.team, most);
  // A row with every key hidden then gives zeros, and an lse of 0.
  most = most == -infinity ? 0 : most;
  float total = row.total(most), share = 1 / total;

  Element *probabilities = static_cast<Element *>(a.probabilities) + row.start;
  for (int32_t j = row.member; j < row.keys; j += a.team)
    probabilities[j] = static_cast<Element>(__nv_expf(row.score(j) - most) *
                                            share * row.kept(j));
  if (row.isReal && row.member == 0)
    *row.in<float>(a.rule.lse) = most + __nv_logf(total);
}

template <typename Element>
DEVICE void softmaxGrad(const ScoreArguments &a) {
  ScoreRow row(a);
  float overlap = 0, lse = *row.in<float>(a.rule.lse);
  for (int32_t e = row.member; e < a.width; e += a.team)
    overlap += static_cast<float>(row.in<Element>(a.out)[e]) *
               static_cast<float>(row.in<Element>(a.outGrad)[e]);
  overlap = sumAcross(a.team, overlap);
  // A row sums to 1, unless a huge bias has rounded the logarithm out of lse.
  float share = a.rule.bias.data ? 1 / row.total(lse) : 1;

  Element *probabilities = static_cast<Element *>(a.probabilities) + row.start;
  Element *grads = static_cast<Element *>(a.scoreGrads) + row.start;
  for (int32_t j = row.member; j < row.keys; j += a.team) {
    float probability = __nv_expf(row.score(j) - lse) * share;
    float kept = row.kept(j);
    float grad = a.probabilityGrads[row.start + j] * kept - overlap;
    probabilities[j] = static_cast<Element>(probability * kept);
    grads[j] = static_cast<Element>(probability * grad * a.rule.scale);
  }
}

} // namespace

KERNEL eplSoftmax_f32(ScoreArguments a) { softmax<float>(a); }
KERNEL eplSoftmax_f16(ScoreArguments a) { softmax<_Float16>(a); }
KERNEL eplSoftmax_bf16(ScoreArguments a) { softmax<__bf16>(a); }
KERNEL eplSoftmaxGrad_f32(ScoreArguments a) { softmaxGrad<float>(a); }
KERNEL eplSoftmaxGrad_f16(ScoreArguments a) { softmaxGrad<_Float16>(a); }
KERNEL eplSoftmaxGrad_bf16(ScoreArguments a) { softmaxGrad<__bf16>(a); }
