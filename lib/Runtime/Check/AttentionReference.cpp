// Attention and its gradient, a query at a time. A key's gradient sums over all
// queries, so the output's gradient is zero outside the queries that are tried.

#include "Check/Trial.h"
#include "epl/Runtime/AttentionOptions.h"
#include "epl/Support/Random.h"

#include <cmath>
#include <set>

namespace epl::runtime::check {
namespace {

/// A batch, a head and a row.
using Row = Shape;

Shape elementOf(Row row, int64_t column) {
  row.push_back(column);
  return row;
}

std::vector<double> valuesOf(const Operand &operand, const Row &row) {
  std::vector<double> values;
  for (Shape index = elementOf(row, 0); index[3] < operand.view.shape[3];
       ++index[3])
    values.push_back(operand.at(index));
  return values;
}

Sum dot(const std::vector<double> &a, const std::vector<double> &b) {
  Sum sum;
  for (size_t i = 0; i < a.size(); ++i)
    sum.add(a[i] * b[i]);
  return sum;
}

struct VisibleKey {
  Row row;
  /// `kept` is what dropout multiplies the probability by.
  double probability, kept;
};

struct Attended {
  std::vector<VisibleKey> keys;
  double lse = 0;
  std::vector<Sum> out;
};

class Attention {
public:
  Attention(Trial &trial, size_t fixedInputs)
      : trial(trial), q(trial.inputs.at(0)), k(trial.inputs.at(1)),
        v(trial.inputs.at(2)), queryCount(q.view.shape[2]),
        keyCount(k.view.shape[2]), group(q.view.shape[1] / k.view.shape[1]),
        options(trial.attributes, fixedInputs, queryCount, keyCount) {
    // The softmax is then neither flat nor all on one key.
    trial.inputs[0].scale(
        4 / (std::abs(options.scale) * std::sqrt(q.view.shape[3])));
    if (options.randomKey) {
      trial.inputs.at(*options.randomKey).rule = [](int64_t) { return 7e12; };
      trial.inputs.at(*options.randomKey + 1).rule =
          [limit = options.hasBlocks ? options.allQueries
                                     : INT64_MAX](int64_t place) {
            return static_cast<double>((3 * place + 1) % limit);
          };
    }
    for (size_t i = 0; options.segments && i < 2; ++i) {
      Operand &segments = trial.inputs.at(*options.segments + i);
      segments.rule = [length = segments.view.shape[2]](int64_t place) {
        return place % length * 3 < length ? 0 : 1;
      };
    }
  }

  /// Some queries of each head that shares a few heads of keys.
  std::set<Row> pickQueries() const {
    std::set<Row> rows;
    for (int pair = 0; pair < 4; ++pair) {
      int64_t batch = trial.pick(q.view.shape[0]);
      int64_t keyHead = trial.pick(k.view.shape[1]);
      for (int64_t i = 0; i < 12; ++i)
        rows.insert({batch, keyHead * group + trial.pick(group),
                     trial.pick(queryCount)});
    }
    return rows;
  }

  Attended attend(const Row &query) const {
    Attended result;
    std::vector<double> values = valuesOf(q, query);
    double total = 0;
    for (int64_t j = 0; j < keyCount; ++j) {
      if (!isVisible(query, j))
        continue;
      Row key{query[0], query[1] / group, j};
      double score = options.scale * dot(values, valuesOf(k, key)).value;
      if (options.bias)
        score += trial.inputs[*options.bias].at(elementOf(query, j));
      result.keys.push_back({key, std::exp(score), keptShare(query, j)});
      total += result.keys.back().probability;
    }
    result.lse = result.keys.empty() ? 0 : std::log(total);
    result.out.resize(v.view.shape[3]);
    for (VisibleKey &key : result.keys) {
      key.probability /= total;
      values = valuesOf(v, key.row);
      for (size_t e = 0; e < values.size(); ++e)
        result.out[e].add(key.probability * key.kept * values[e]);
    }
    return result;
  }

  /// Some elements of a row of an output, which are read one by one.
  void expect(size_t output, const Row &row, const std::vector<Sum> &sums) {
    for (int i = 0; i < 4; ++i) {
      int64_t column = trial.pick(std::ssize(sums));
      trial.samples.push_back({output, elementOf(row, column), sums[column]});
    }
  }

  /// Gives the query its forward results and a gradient, and adds its part of
  /// the gradients of those keys and values that have a row already.
  void expectGradOf(const Row &query) {
    Operand &out = trial.inputs.at(3), &outGrad = trial.inputs.at(5);
    Attended forward = attend(query);
    trial.inputs[4].set(query, forward.lse);
    for (int64_t e = 0; e < std::ssize(forward.out); ++e) {
      out.set(elementOf(query, e), forward.out[e].value);
      outGrad.set(elementOf(query, e),
                  static_cast<double>(trial.pick(255) - 127) / 128);
    }
    std::vector<double> queryValues = valuesOf(q, query);
    std::vector<double> grad = valuesOf(outGrad, query);
    Sum overlap = dot(grad, valuesOf(out, query));
    std::vector<Sum> queryGrad(queryValues.size());
    for (const VisibleKey &key : forward.keys) {
      Sum byValue = dot(grad, valuesOf(v, key.row));
      double factor = key.probability * options.scale;
      Sum byScore{
          factor * (key.kept * byValue.value - overlap.value),
          factor * factor *
              (key.kept * key.kept * byValue.squares + overlap.squares)};
      addScaled(queryGrad, byScore, valuesOf(k, key.row));
      if (auto sums = keyGrads.find(key.row); sums != keyGrads.end()) {
        double weight = key.probability * key.kept;
        addScaled(sums->second.first, byScore, queryValues);
        addScaled(sums->second.second, {weight, weight * weight}, grad);
      }
    }
    expect(0, query, queryGrad);
  }

  void expectGrad() {
    std::set<Row> queries = pickQueries();
    // The key at a query's own position is visible under most masks.
    for (const Row &query : queries)
      for (int64_t j : {std::min(query[2], keyCount - 1), trial.pick(keyCount)})
        keyGrads[{query[0], query[1] / group, j}] = {
            std::vector<Sum>(k.view.shape[3]),
            std::vector<Sum>(v.view.shape[3])};
    // The other queries need only keep their probabilities finite.
    trial.inputs.at(4).rule = [](int64_t) { return 8; };
    trial.inputs.at(5).rule = [](int64_t) { return 0; };
    for (const Row &query : queries)
      expectGradOf(query);
    for (const auto &[key, sums] : keyGrads) {
      expect(1, key, sums.first);
      expect(2, key, sums.second);
    }
  }

private:
  int64_t positionOf(const Row &query, int64_t column) const {
    Shape index{query[0], query[1]};
    if (options.hasBlocks)
      index.push_back(column);
    return static_cast<int64_t>(trial.inputs[*options.randomKey + 1].at(index));
  }

  /// In its whole sequence.
  int64_t placeOf(const Row &query) const {
    return query[2] + (options.hasBlocks ? positionOf(query, 1) : 0);
  }

  bool isVisible(const Row &query, int64_t j) const {
    if (j - placeOf(query) < options.low || j - placeOf(query) > options.high)
      return false;
    return !options.segments ||
           trial.inputs[*options.segments].at(query) ==
               trial.inputs[*options.segments + 1].at({query[0], query[1], j});
  }

  double keptShare(const Row &query, int64_t j) const {
    if (!options.randomKey)
      return 1;
    auto key = static_cast<uint64_t>(trial.inputs[*options.randomKey].at({}));
    auto head = static_cast<uint64_t>(positionOf(query, 0));
    float draw = random::uniformAt(
        key, (head * options.allQueries + placeOf(query)) * keyCount + j);
    return draw >= options.dropout ? 1 / (1.0 - options.dropout) : 0;
  }

  static void addScaled(std::vector<Sum> &sums, Sum factor,
                        const std::vector<double> &values) {
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i].add(factor.value * values[i],
                  factor.squares * values[i] * values[i]);
  }

  Trial &trial;
  const Operand &q, &k, &v;
  int64_t queryCount, keyCount, group;
  AttentionOptions options;
  /// Of the keys that are tried, and of their values.
  std::map<Row, std::pair<std::vector<Sum>, std::vector<Sum>>> keyGrads;
};

} // namespace

void expectAttention(Trial &trial) {
  Attention reference(trial, /*fixedInputs=*/3);
  for (const Row &query : reference.pickQueries()) {
    Attended result = reference.attend(query);
    reference.expect(0, query, result.out);
    trial.samples.push_back({1, query, {result.lse, 1}});
  }
}

void expectAttentionGrad(Trial &trial) {
  Attention(trial, /*fixedInputs=*/6).expectGrad();
}

} // namespace epl::runtime::check
