// Masks, softmax and dropout over rows of attention scores.

#include "AttentionScores.h"
#include "VectorMath.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

namespace epl::runtime::cpu {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Many models mask with the lowest float instead of -infinity. That hides a
/// key just as well, provided that its row has one with an ordinary bias.
constexpr float maskingBias = -1e38F;

/// Those of `keys` that lie in the band of any of `queries`.
Range keysInBand(const ScoreRule &rule, Range queries, Range keys) {
  return {std::max(keys.begin, queries.begin + rule.low),
          std::min(keys.end, queries.end + rule.high)};
}

/// Drops from both ends the keys that are in none of the queries' segments.
/// Returns whether segments hide anything in the rest.
bool trimToSegments(const ScoreRule &rule, Range queries, Range &keys) {
  auto [least, most] = std::ranges::minmax(
      std::span(rule.querySegments + queries.begin, queries.size()));
  auto isForeign = [&](int64_t segment) {
    return segment < least || segment > most;
  };
  while (!keys.empty() && isForeign(rule.keySegments[keys.begin]))
    ++keys.begin;
  while (!keys.empty() && isForeign(rule.keySegments[keys.end - 1]))
    --keys.end;
  return !keys.empty() &&
         (least != most || std::any_of(rule.keySegments + keys.begin,
                                       rule.keySegments + keys.end, isForeign));
}

/// Drops from both ends the keys whose bias is at most `floor`.
template <int Lanes>
EPL_INLINE inline Range trimKeys(const float *bias, Range keys, float floor) {
  auto allHidden = [=](int64_t first, int64_t count) EPL_INLINE {
    Floats<Lanes> shown{};
    for (int64_t key = first; key < first + count; key += Lanes)
      shown = load<Lanes>(bias + key) <= floor ? shown : splat<Lanes>(1);
    return maxOfLanes<Lanes>(shown) == 0;
  };
  auto [begin, end] = keys;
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

/// Hides the keys of other segments in a row, and returns its maximum.
template <int Lanes>
EPL_INLINE inline float maskSegments(const ScoreRule &rule, ScoreBlock block,
                                     int64_t query, float *row) {
  int64_t own = rule.querySegments[query], count = block.keys.size();
  const int64_t *segments = rule.keySegments + block.keys.begin;
  for (int64_t key = 0; key < count; ++key)
    row[key] = segments[key] == own ? row[key] : -infinity;
  auto largest = splat<Lanes>(-infinity);
  for (int64_t key = 0; key < count; key += Lanes) {
    auto score = load<Lanes>(row + key);
    largest = score > largest ? score : largest;
  }
  return maxOfLanes<Lanes>(largest);
}

/// Scales and masks one row in place, and returns its maximum.
template <int Lanes>
EPL_INLINE inline float maskRow(const ScoreRule &rule, ScoreBlock block,
                                int64_t query, float *row) {
  int64_t width = block.width();
  Range shown =
      keysInBand(rule, {query, query + 1}, {block.firstShown, block.keys.end});
  int64_t skipped = shown.begin - block.keys.begin;
  int64_t count = shown.end - block.keys.begin;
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
    if (key < skipped)
      score = laneIndices<Lanes>() < static_cast<int32_t>(skipped - key)
                  ? hidden
                  : score;
    if (key + Lanes > count)
      score = laneIndices<Lanes>() < static_cast<int32_t>(count - key) ? score
                                                                       : hidden;
    store(row + key, score);
    largest = score > largest ? score : largest;
  }
  for (; key < width; key += Lanes)
    store(row + key, hidden);
  return block.mixesSegments ? maskSegments<Lanes>(rule, block, query, row)
                             : maxOfLanes<Lanes>(largest);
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

/// The keys that the bias leaves to any of the queries.
static Range trimToBias(const ScoreRule &rule, Range queries, Range candidates,
                        bool mixesSegments) {
  bool rowsAgree = rule.biasStride == 0 &&
                   queries.end - 1 + rule.low <= candidates.begin &&
                   queries.begin + rule.high >= candidates.end - 1;
  int64_t distinct = rowsAgree ? 1 : queries.size();
  // Segments may hide the keys with an ordinary bias.
  float floor = mixesSegments ? -infinity : maskingBias;
  Range keys{rule.keyCount, 0};
  vectorise([&]<int Lanes>() EPL_INLINE {
    for (int64_t query = queries.begin; query < queries.begin + distinct;
         ++query) {
      const float *bias = rule.bias + query * rule.biasStride;
      Range own = keysInBand(rule, {query, query + 1}, candidates);
      Range shown = trimKeys<Lanes>(bias, own, floor);
      if (shown.empty())
        shown = trimKeys<Lanes>(bias, own, -infinity);
      if (!shown.empty())
        keys = {std::min(keys.begin, shown.begin),
                std::max(keys.end, shown.end)};
    }
  });
  return keys;
}

ScoreBlock findScoreBlock(const ScoreRule &rule, Range queries) {
  Range keys = keysInBand(rule, queries, {0, rule.keyCount});
  bool mixesSegments = rule.keySegments && trimToSegments(rule, queries, keys);
  if (rule.bias)
    keys = trimToBias(rule, queries, keys, mixesSegments);
  if (keys.empty())
    return {queries, {}};
  return {queries,
          {keys.begin / maxLanes * maxLanes, keys.end},
          keys.begin,
          mixesSegments};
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
