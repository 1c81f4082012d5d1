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
  auto allHidden = [=](int64_t first) EPL_INLINE {
    auto shown =
        load<Lanes>(bias + first) <= floor ? Floats<Lanes>{} : splat<Lanes>(1);
    return maxOfLanes<Lanes>(shown) == 0;
  };
  int64_t begin = 0;
  while (begin + Lanes <= end && allHidden(begin))
    begin += Lanes;
  while (begin < end && bias[begin] <= floor)
    ++begin;
  while (end - Lanes >= begin && allHidden(end - Lanes))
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
  if (!rule.bias)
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
    for (int64_t i = 0; i < block.queries.size(); ++i) {
      int64_t query = block.queries.begin + i;
      float *row = scores + i * width;
      float largest = maskRow<Lanes>(rule, block, query, row);
      float sum = exponentiateRow<Lanes>(row, width, largest);
      lse[query * lseStride] = largest + std::log(sum);
      float normaliser = reciprocalOrZero(sum);
      DropoutRow dropout(rule, block, query);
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
    for (int64_t i = 0; i < block.queries.size(); ++i) {
      int64_t query = block.queries.begin + i;
      float *row = scores + i * width;
      float *gradient = gradients + i * width;
      maskRow<Lanes>(rule, block, query, row);
      // The sum is 1 unless a huge bias rounded the logarithm out of lse.
      float normaliser = reciprocalOrZero(
          exponentiateRow<Lanes>(row, width, lse[query * lseStride]));

      // With p the probabilities, d those after dropout and g the gradient of
      // d, the gradient of the scores is d * g - p * sum(d * g).
      DropoutRow dropout(rule, block, query);
      float *kept = scores + block.queries.size() * width;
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
