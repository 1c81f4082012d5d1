// Attention and its gradient against a naive reference.

#include "Harness.h"

#include "epl/Support/Random.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace epl::runtime::test {
namespace {

enum class Bias : uint8_t { None, Dense, Infinite, Lowest };

class AttentionCase {
public:
  AttentionCase(unsigned seed, Bias kind) : harness(seed), kind(kind) {
    if (kind != Bias::None)
      makeBias();
    if (harness.oneIn(2)) {
      querySegments = makeSegments(queries);
      keySegments = queries == keys ? querySegments : makeSegments(keys);
    }
    // These make positions cross 2^32 within a row.
    for (int64_t head = 0; head < batch * heads; ++head)
      positions.push_back((int64_t{1} << 32) / (queries * keys) + head * 3);
  }

  void check() {
    forEachIndex(lse.shape, [&](const Index &row) { addReference(row); });
    std::vector<View> extras;
    if (kind != Bias::None)
      extras.push_back(bias);
    if (dropout > 0) {
      extras.push_back(harness.integers({}, {static_cast<int64_t>(key)}));
      extras.push_back(harness.integers({batch, heads}, positions));
    }
    if (!keySegments.empty()) {
      extras.push_back(
          harness.integers({batch, heads, queries}, querySegments));
      extras.push_back(harness.integers({batch, heads, keys}, keySegments));
      extras.back().type = extras.end()[-2].type = ElementType::I64;
    }
    auto withExtras = [&](std::vector<View> inputs) {
      inputs.insert(inputs.end(), extras.begin(), extras.end());
      return inputs;
    };
    nlohmann::json attributes = {{"scale", scale},
                                 {"causal", causal},
                                 {"dropout", dropout},
                                 {"has_bias", kind != Bias::None},
                                 {"has_segments", !keySegments.empty()},
                                 {"window_left", left},
                                 {"window_right", right}};
    harness.check("attention", withExtras({q, k, v}), {out, lse}, attributes);
    harness.check("attention_grad", withExtras({q, k, v, out, lse, dOut}),
                  {dq, dk, dv}, attributes);
  }

private:
  int64_t size(int64_t limit) {
    if (harness.oneIn(4))
      return harness.oneIn(3) ? 1 : 16 * harness.between(1, limit / 16);
    return harness.between(2, limit);
  }

  int64_t reach() { return harness.oneIn(2) ? 1000 : harness.between(-3, 50); }

  /// Runs of any length, in any order, and beyond the range of i32.
  std::vector<int64_t> makeSegments(int64_t length) {
    std::vector<int64_t> segments;
    int64_t own = 0, run = harness.oneIn(3) ? 5 : 60;
    for (int64_t at = 0; at < batch * heads * length; ++at) {
      if (harness.oneIn(run))
        own = harness.between(-1, 1) * (int64_t{1} << 32);
      segments.push_back(own);
    }
    return segments;
  }

  bool isVisible(const Index &row, int64_t j) const {
    int64_t i = row[2], head = row[0] * heads + row[1];
    return (!causal || j <= i) && i - left <= j && j <= i + right &&
           (keySegments.empty() ||
            querySegments[head * queries + i] == keySegments[head * keys + j]);
  }

  View matrices(int64_t rows, int64_t columns, int64_t sharing = 1) {
    Index order = harness.oneIn(2) ? Index{0, 2, 1, 3} : Index{0, 1, 2, 3};
    return harness.tensor({batch, heads / sharing, rows, columns}, order,
                          harness.between(0, 2));
  }

  /// Masks keys on the left, on the right and between, and some whole rows.
  void makeBias() {
    bias = harness.tensor({batch, heads, queries, keys});
    for (int dim = 0; dim < 3; ++dim)
      bias.strides[dim] *= harness.between(0, 1);
    if (kind == Bias::Dense)
      return;
    float mask =
        kind == Bias::Lowest ? std::numeric_limits<float>::lowest() : -INFINITY;
    forEachIndex({batch, heads}, [&](const Index &head) {
      int64_t begin = harness.oneIn(2) ? 0 : harness.between(0, keys / 2);
      int64_t end = harness.between(begin, keys);
      bool hasHiddenRows = harness.oneIn(2);
      for (int64_t i = 0; i < queries; ++i) {
        bool hidden = hasHiddenRows && harness.oneIn(20);
        for (int64_t j = 0; j < keys; ++j)
          harness.value(bias, join(head, {i, j})) =
              hidden || j < begin || j >= end || harness.oneIn(8)
                  ? mask
                  : static_cast<float>(harness.between(-4, 4)) / 2;
      }
    });
  }

  double dot(const View &a, const Index &rowOfA, const View &b,
             const Index &rowOfB) {
    const float *left = &harness.value(a, rowOfA);
    const float *right = &harness.value(b, rowOfB);
    double sum = 0;
    for (int64_t d = 0; d < a.shape[3]; ++d)
      sum += double{left[d]} * right[d];
    return sum;
  }

  void addScaled(const View &target, const Index &to, double factor,
                 const View &source, const Index &from) {
    double *sums = &harness.expected(target, to);
    const float *values = &harness.value(source, from);
    for (int64_t d = 0; d < target.shape[3]; ++d)
      sums[d] += factor * values[d];
  }

  void addReference(const Index &row) {
    auto keyRow = [&](int64_t j) { return Index{row[0], row[1] / group, j}; };
    std::vector<double> p(keys, -HUGE_VAL);
    for (int64_t j = 0; j < keys; ++j)
      if (isVisible(row, j))
        p[j] = scale * dot(q, row, k, keyRow(j)) +
               (kind == Bias::None ? 0 : harness.value(bias, join(row, {j})));
    double largest = std::ranges::max(p);
    harness.expected(lse, row) = std::isinf(largest) ? 0 : largest;
    if (std::isinf(largest))
      return;
    double sum = 0;
    for (double &value : p)
      sum += value = std::exp(value - largest);
    harness.expected(lse, row) += std::log(sum);

    std::vector<double> dp(keys);
    double mean = 0;
    int64_t first =
        (positions[row[0] * heads + row[1]] * queries + row[2]) * keys;
    for (int64_t j = 0; j < keys; ++j) {
      bool kept = random::uniformAt(key, first + j) >= dropout;
      double gain = kept ? 1 / (1 - double{dropout}) : 0;
      p[j] /= sum;
      addScaled(out, row, p[j] * gain, v, keyRow(j));
      addScaled(dv, keyRow(j), p[j] * gain, dOut, row);
      dp[j] = gain * dot(dOut, row, v, keyRow(j));
      mean += p[j] * dp[j];
    }
    for (int64_t j = 0; j < keys; ++j) {
      double dScore = scale * p[j] * (dp[j] - mean);
      addScaled(dq, row, dScore, k, keyRow(j));
      addScaled(dk, keyRow(j), dScore, q, row);
    }
  }

  Harness harness;
  Bias kind;
  int64_t batch = harness.between(1, 2);
  int64_t group = harness.between(1, 2);
  int64_t heads = group * harness.between(1, 3);
  int64_t queries = size(100);
  int64_t keys = harness.oneIn(3) ? queries : size(100);
  int64_t keyWidth = size(80);
  int64_t valueWidth = size(80);
  float scale = harness.oneIn(4) ? 1.5F : 0.25F;
  bool causal = harness.oneIn(2);
  float dropout = harness.oneIn(2) ? 0.3F : 0;
  uint64_t key = random::streamKey(harness.between(0, 99), 1, 2);
  int64_t left = reach(), right = reach();
  std::vector<int64_t> positions, querySegments, keySegments;

  View q = matrices(queries, keyWidth), dq = matrices(queries, keyWidth);
  View k = matrices(keys, keyWidth, group),
       dk = matrices(keys, keyWidth, group);
  View v = matrices(keys, valueWidth, group),
       dv = matrices(keys, valueWidth, group);
  View out = matrices(queries, valueWidth),
       dOut = matrices(queries, valueWidth);
  View lse = harness.tensor({batch, heads, queries}, {0, 2, 1});
  View bias;
};

void checkSeeds(Bias kind) {
  for (unsigned seed = 0; seed < 50 && !testing::Test::HasFailure(); ++seed)
    AttentionCase(seed * 4 + static_cast<unsigned>(kind), kind).check();
}

TEST(Attention, WithoutBias) { checkSeeds(Bias::None); }
TEST(Attention, DenseBias) { checkSeeds(Bias::Dense); }
TEST(Attention, MaskOfInfinities) { checkSeeds(Bias::Infinite); }
TEST(Attention, MaskOfLowestFloats) { checkSeeds(Bias::Lowest); }

} // namespace
} // namespace epl::runtime::test
