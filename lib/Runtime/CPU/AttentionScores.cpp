// Masks, softmax and dropout over rows of attention scores.

#include "AttentionScores.h"
#include "VectorMath.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace epl::runtime::cpu {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Many models mask with the lowest float instead of -infinity. That hides a
/// key just as well, provided that its row has one with an ordinary bias.
constexpr float maskingBias = -1e38F;

int64_t keyLimit(const ScoreRule &rule, int64_t query) {
  return rule.causal ? std::min(query + 1, rule.keyCount) : rule.keyCount;
}

/// Drops from both ends of [0, end) the keys whose bias is at most `floor`.
template <int Lanes>
EPL_INLINE inline Range trimKeys(const float *bias, int64_t end, float floor) {
  auto allHidden = [=](int64_t first, int64_t count) EPL_INLINE {
    Floats<Lanes> shown{};
    for (int64_t key = first; key < first + count; key += Lanes)
      shown = load<Lanes>(bias + key) <= floor ? shown : splat<Lanes>(1);
    return maxOfLanes<Lanes>(shown) == 0;
  };
  int64_t begin = 0;
  while (begin < end && bias[begin] <= floor)
    begin += begin + Lanes <= end && allHidden(begin, Lanes) ? Lanes : 1;
  constexpr int64_t leap = int64_t{4} * Lanes;
  while (end - leap >= begin && allHidden(end - leap, leap))
    end -= leap;
  while (end - Lanes >= begin && allHidden(end - Lanes, Lanes))
    end -= Lanes;
  while (end > begin && bias[end - 1] <= floor)
    --end;
  return {begin, end};
}

/// Scales and masks one row in place, and returns its maximum.
template <int Lanes>
EPL_INLINE inline float maskRow(const ScoreRule &rule, ScoreBlock block,
                                int64_t query, float *row) {
  int64_t width = block.width();
  int64_t count = std::min(keyLimit(rule, query), block.keys.end);
  count = std::max<int64_t>(count - block.keys.begin, 0);
  const float *bias =
      rule.bias ? rule.bias + query * rule.biasStride + block.keys.begin
                : nullptr;
  int64_t readable = rule.keyCount - block.keys.begin;
  float scale = rule.scale;
  auto hidden = splat<Lanes>(-infinity);
  auto largest = hidden;
  int64_t key = 0;
  for (; key < count; key += Lanes) {
    auto score = load<Lanes>(row + key) * scale;
    if (bias && key + Lanes <= readable) {
      score += load<Lanes>(bias + key);
    } else if (bias) {
      float tail[Lanes] = {};
      std::copy(bias + key, bias + readable, tail);
      score += load<Lanes>(tail);
    }
    score = laneIndices<Lanes>() < static_cast<int32_t>(count - key) ? score
                                                                     : hidden;
    store(row + key, score);
    largest = score > largest ? score : largest;
  }
  for (; key < width; key += Lanes)
    store(row + key, hidden);
  return maxOfLanes<Lanes>(largest);
}

/// Replaces a row by exp(row - shift), and returns its sum.
template <int Lanes>
EPL_INLINE inline float exponentiateRow(float *row, int64_t width,
                                        float shift) {
  // In a row with every key hidden, any finite shift gives zeros.
  shift = shift == -infinity ? 0 : shift;
  Floats<Lanes> sum{};
  for (int64_t key = 0; key < width; key += Lanes) {
    auto value = exponential<Lanes>(load<Lanes>(row + key) - shift);
    store(row + key, value);
    sum += value;
  }
  return sumLanes<Lanes>(sum);
}

float reciprocalOrZero(float value) { return value == 0 ? 0 : 1 / value; }

/// What dropout multiplies the probabilities of one row by.
class DropoutRow {
public:
  DropoutRow(const ScoreRule &rule, ScoreBlock block, int64_t query)
      : rate(rule.dropout), gain(reciprocalOrZero(1 - rule.dropout)),
        randomKey(rule.randomKey),
        first(rule.firstPosition + query * rule.keyCount + block.keys.begin) {}

  template <int Lanes>
  EPL_INLINE Floats<Lanes> factors(int64_t key) const {
    if (rate == 0)
      return splat<Lanes>(1);
    return uniformsFrom<Lanes>(randomKey, first + key) >= rate
               ? splat<Lanes>(gain)
               : Floats<Lanes>{};
  }

private:
  float rate;
  float gain;
  uint64_t randomKey;
  uint64_t first;
};

} // namespace

int64_t ScoreBlock::width() const { return roundUp(keys.size(), maxLanes); }

ScoreBlock findScoreBlock(const ScoreRule &rule, Range queries) {
  if (rule.bias == nullptr)
    return {queries, {0, keyLimit(rule, queries.end - 1)}};
  bool rowsAgree = rule.biasStride == 0 && !rule.causal;
  int64_t distinct = rowsAgree ? 1 : queries.size();
  Range keys{rule.keyCount, 0};
  vectorise([&]<int Lanes>() EPL_INLINE {
    for (int64_t query = queries.begin; query < queries.begin + distinct;
         ++query) {
      const float *bias = rule.bias + query * rule.biasStride;
      Range shown = trimKeys<Lanes>(bias, keyLimit(rule, query), maskingBias);
      if (shown.empty())
        shown = trimKeys<Lanes>(bias, keyLimit(rule, query), -infinity);
      if (!shown.empty())
        keys = {std::min(keys.begin, shown.begin),
                std::max(keys.end, shown.end)};
    }
  });
  if (keys.empty())
    return {queries, {}};
  return {queries, {keys.begin / maxLanes * maxLanes, keys.end}};
}

void applySoftmax(const ScoreRule &rule, ScoreBlock block, float *scores,
                  float *lse, int64_t lseStride) {
  vectorise([=]<int Lanes>() EPL_INLINE {
    int64_t width = block.width();
    // A pass over all rows at a time lets the CPU overlap their reductions.
    int64_t first = block.queries.begin;
    int64_t rows = block.queries.size();
    float largest[maxBlockRows];
    float sums[maxBlockRows];
    for (int64_t i = 0; i < rows; ++i)
      largest[i] = maskRow<Lanes>(rule, block, first + i, scores + i * width);
    for (int64_t i = 0; i < rows; ++i)
      sums[i] = exponentiateRow<Lanes>(scores + i * width, width, largest[i]);
    for (int64_t i = 0; i < rows; ++i)
      lse[(first + i) * lseStride] =
          sums[i] == 0 ? 0 : largest[i] + std::log(sums[i]);
    for (int64_t i = 0; i < rows; ++i) {
      float *row = scores + i * width;
      float normaliser = reciprocalOrZero(sums[i]);
      DropoutRow dropout(rule, block, first + i);
      for (int64_t key = 0; key < width; key += Lanes)
        store(row + key, load<Lanes>(row + key) * normaliser *
                             dropout.factors<Lanes>(key));
    }
  });
}

void applySoftmaxGrad(const ScoreRule &rule, ScoreBlock block, float *scores,
                      float *gradients, const float *lse, int64_t lseStride) {
  vectorise([=]<int Lanes>() EPL_INLINE {
    int64_t width = block.width();
    int64_t first = block.queries.begin;
    int64_t rows = block.queries.size();
    // The sums are 1 unless a huge bias rounded the logarithm out of lse.
    float sums[maxBlockRows];
    for (int64_t i = 0; i < rows; ++i) {
      float *row = scores + i * width;
      maskRow<Lanes>(rule, block, first + i, row);
      sums[i] =
          exponentiateRow<Lanes>(row, width, lse[(first + i) * lseStride]);
    }
    for (int64_t i = 0; i < rows; ++i) {
      float *row = scores + i * width;
      float *gradient = gradients + i * width;
      float normaliser = reciprocalOrZero(sums[i]);

      // With p the probabilities, d those after dropout and g the gradient of
      // d, the gradient of the scores is d * g - p * sum(d * g).
      DropoutRow dropout(rule, block, first + i);
      float *kept = scores + rows * width;
      Floats<Lanes> products{};
      for (int64_t key = 0; key < width; key += Lanes) {
        auto value =
            load<Lanes>(row + key) * normaliser * dropout.factors<Lanes>(key);
        store(kept + key, value);
        products += value * load<Lanes>(gradient + key);
      }
      float mean = sumLanes<Lanes>(products) * normaliser;
      for (int64_t key = 0; key < width; key += Lanes) {
        auto value = load<Lanes>(kept + key);
        store(gradient + key, (value * load<Lanes>(gradient + key) -
                               load<Lanes>(row + key) * mean) *
                                  rule.scale);
        store(row + key, value);
      }
    }
  });
}

} // namespace epl::runtime::cpu
