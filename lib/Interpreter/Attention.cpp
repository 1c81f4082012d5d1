// Attention and its gradient, one query at a time.

#include "Frame.h"

#include "epl/Dialect/NN/AttentionBand.h"
#include "epl/Support/Random.h"

#include <limits>
#include <numeric>

using namespace mlir;

namespace epl::interpreter {
namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

/// The vector at a position of a tensor's three leading dimensions.
ArrayRef<double> row(const Tensor &tensor, int64_t index) {
  int64_t width = tensor.shape().back();
  return ArrayRef(tensor.reals).slice(index * width, width);
}

double dot(ArrayRef<double> a, ArrayRef<double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

void addToRow(Tensor &tensor, int64_t index, double factor,
              ArrayRef<double> values) {
  for (size_t i = 0; i < values.size(); ++i)
    tensor.reals[index * values.size() + i] += factor * values[i];
}

/// What both operations need. A query's number counts through (b, h, i).
struct Attention {
  template <typename Op>
  Attention(Op op, const Frame &frame)
      : query(frame[op.getQuery()]), key(frame[op.getKey()]),
        value(frame[op.getValue()]), queryLength(query.shape()[2]),
        keyLength(key.shape()[2]), scale(op.getScale().convertToDouble()),
        band(nn::bandOf(op)), allQueries(nn::countAllQueries(op)),
        hasBlocks(op->hasAttr(nn::allQueriesAttrName)) {
    if (op.getKeySegments()) {
      querySegments = &frame[op.getQuerySegments()];
      keySegments = &frame[op.getKeySegments()];
    }
    if (op.getBias())
      bias = &frame[op.getBias()];
    if (std::optional<APFloat> dropout = op.getDropout()) {
      rate = dropout->convertToDouble();
      randomKey = frame[op.getRandomKey()].integers[0];
      positions = &frame[op.getPositions()];
    }
  }

  int64_t queryCount() const { return product(query.shape().drop_back()); }

  /// The row of key and value j in the head of query q.
  int64_t keyRow(int64_t q, int64_t j) const {
    int64_t group = query.shape()[1] / key.shape()[1];
    return q / queryLength / group * keyLength + j;
  }

  /// In its whole sequence.
  int64_t placeOf(int64_t q) const {
    return q % queryLength +
           (hasBlocks ? positions->integers[q / queryLength * 2 + 1] : 0);
  }

  bool isVisible(int64_t q, int64_t j) const {
    return band.contains(placeOf(q), j) &&
           (!keySegments ||
            querySegments->integers[q] ==
                keySegments->integers[q / queryLength * keyLength + j]);
  }

  std::vector<double> scores(int64_t q) const {
    std::vector<double> result(keyLength, hidden);
    for (int64_t j = 0; j < keyLength; ++j)
      if (isVisible(q, j))
        result[j] = scale * dot(row(query, q), row(key, keyRow(q, j))) +
                    (bias ? row(*bias, q)[j] : 0);
    return result;
  }

  /// What dropout multiplies a probability by.
  double keep(int64_t q, int64_t j) const {
    if (!positions)
      return 1;
    uint64_t head = positions->integers[q / queryLength * (hasBlocks ? 2 : 1)];
    uint64_t position = (head * allQueries + placeOf(q)) * keyLength + j;
    bool isKept =
        random::uniformAt(randomKey, position) >= static_cast<float>(rate);
    return isKept ? 1 / (1 - rate) : 0;
  }

  const Tensor &query;
  const Tensor &key;
  const Tensor &value;
  int64_t queryLength;
  int64_t keyLength;
  double scale;
  nn::Band band;
  int64_t allQueries;
  bool hasBlocks;
  const Tensor *querySegments = nullptr;
  const Tensor *keySegments = nullptr;
  const Tensor *bias = nullptr;
  const Tensor *positions = nullptr;
  uint64_t randomKey = 0;
  double rate = 0;
};

/// The softmax of scores, or zeros if all are hidden.
std::vector<double> probabilities(std::vector<double> scores) {
  double largest =
      std::accumulate(scores.begin(), scores.end(), hidden, maximum<double>);
  if (largest == hidden) {
    std::ranges::fill(scores, 0);
    return scores;
  }
  for (double &score : scores)
    score = std::exp(score - largest);
  double sum = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double &score : scores)
    score /= sum;
  return scores;
}

void run(nn::AttentionOp op, Frame &frame) {
  Attention attention(op, frame);
  Tensor &result = frame.define(op.getResult());
  Tensor &lse = frame.define(op.getLse());
  for (int64_t q = 0; q < attention.queryCount(); ++q) {
    std::vector<double> scores = attention.scores(q);
    double total = logSumExp(scores);
    lse.reals[q] = total == hidden ? 0 : total;
    std::vector<double> weights = probabilities(scores);
    for (int64_t j = 0; j < attention.keyLength; ++j)
      addToRow(result, q, weights[j] * attention.keep(q, j),
               row(attention.value, attention.keyRow(q, j)));
  }
}

void run(nn::AttentionGradOp op, Frame &frame) {
  Attention attention(op, frame);
  const Tensor &output = frame[op.getOutput()];
  const Tensor &grad = frame[op.getGrad()];
  Tensor &queryGrad = frame.define(op.getQueryGrad());
  Tensor &keyGrad = frame.define(op.getKeyGrad());
  Tensor &valueGrad = frame.define(op.getValueGrad());
  for (int64_t q = 0; q < attention.queryCount(); ++q) {
    // Not from `lse`, in which a huge bias would have absorbed the logarithm.
    std::vector<double> weights = probabilities(attention.scores(q));
    double expected = dot(row(grad, q), row(output, q));
    for (int64_t j = 0; j < attention.keyLength; ++j) {
      int64_t k = attention.keyRow(q, j);
      double keep = attention.keep(q, j);
      double weightGrad = keep * dot(row(grad, q), row(attention.value, k));
      double productGrad =
          attention.scale * weights[j] * (weightGrad - expected);
      addToRow(valueGrad, k, weights[j] * keep, row(grad, q));
      addToRow(queryGrad, q, productGrad, row(attention.key, k));
      addToRow(keyGrad, k, productGrad, row(attention.query, q));
    }
  }
}

} // namespace

bool runAttention(Operation *op, Frame &frame) {
  return dispatch<nn::AttentionOp, nn::AttentionGradOp>(
      op, [&](auto typed) { run(typed, frame); });
}

} // namespace epl::interpreter
