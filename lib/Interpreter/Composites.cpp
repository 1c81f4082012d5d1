// Softmax, normalisation and cross-entropy, each from its definition.

#include "Frame.h"

#include <numeric>

using namespace mlir;

namespace epl::interpreter {

double logSumExp(ArrayRef<double> values) {
  double largest = std::accumulate(values.begin(), values.end(), values.front(),
                                   maximum<double>);
  if (!std::isfinite(largest))
    return largest;
  double sum = 0;
  for (double value : values)
    sum += std::exp(value - largest);
  return largest + std::log(sum);
}

namespace {

std::vector<double> readLane(const Tensor &tensor, const Lanes &lanes,
                             int64_t lane) {
  std::vector<double> values(lanes.length);
  for (int64_t i = 0; i < lanes.length; ++i)
    values[i] = tensor.reals[lanes.at(lane, i)];
  return values;
}

Tensor &defineLogSoftmax(Value value, const Tensor &input, uint64_t axis,
                         Frame &frame) {
  Tensor &result = frame.define(value);
  Lanes lanes(input.shape(), axis);
  for (int64_t lane = 0; lane < lanes.count(); ++lane) {
    std::vector<double> values = readLane(input, lanes, lane);
    // Centred first: a large mask, such as -1e38, would absorb the logarithm.
    double largest = *std::ranges::max_element(values);
    for (double &element : values)
      element -= largest;
    double lse = logSumExp(values);
    for (int64_t i = 0; i < lanes.length; ++i)
      result.reals[lanes.at(lane, i)] = values[i] - lse;
  }
  return result;
}

void run(nn::LogSoftmaxOp op, Frame &frame) {
  defineLogSoftmax(op, frame[op.getInput()], op.getAxis(), frame);
}

void run(nn::SoftmaxOp op, Frame &frame) {
  for (double &value :
       defineLogSoftmax(op, frame[op.getInput()], op.getAxis(), frame).reals)
    value = std::exp(value);
}

void run(nn::NormOp op, Frame &frame) {
  const Tensor &input = frame[op.getInput()];
  Tensor &result = frame.define(op.getResult());
  Tensor &scales = frame.define(op.getScale());
  Lanes lanes(input.shape(), op.getAxis());
  auto length = static_cast<double>(lanes.length);
  double epsilon = op.getEpsilon().convertToDouble();
  bool isCentred = op.getKind() == nn::NormKind::Layer;
  for (int64_t lane = 0; lane < lanes.count(); ++lane) {
    std::vector<double> values = readLane(input, lanes, lane);
    double mean =
        isCentred ? std::accumulate(values.begin(), values.end(), 0.0) / length
                  : 0;
    double squares = 0;
    for (double value : values)
      squares += (value - mean) * (value - mean);
    double scale = 1 / std::sqrt(squares / length + epsilon);
    scales.reals[lane] = scale;
    for (int64_t i = 0; i < lanes.length; ++i)
      result.reals[lanes.at(lane, i)] = (values[i] - mean) * scale;
  }
}

void run(nn::BatchNormOp op, Frame &frame) {
  const Tensor &input = frame[op.getInput()];
  const Tensor &weight = frame[op.getWeight()];
  Tensor &result = frame.define(op.getResult());
  Tensor &means = frame.define(op.getMean());
  Tensor &variances = frame.define(op.getVariance());
  auto runs = static_cast<int64_t>(op.getRuns());
  int64_t rows = input.shape()[0] / runs, channels = input.shape()[1];
  int64_t inner = product(input.shape().drop_front(2));
  auto count = static_cast<double>(rows * inner);
  for (int64_t group = 0; group < runs * channels; ++group) {
    int64_t channel = group % channels;
    Offsets places =
        stridedOffsets({rows, inner}, {channels * inner, 1},
                       ((group - channel) * rows + channel) * inner);
    double mean = 0, squares = 0;
    for (int64_t place : places)
      mean += input.reals[place] / count;
    for (int64_t place : places)
      squares += (input.reals[place] - mean) * (input.reals[place] - mean);
    double deviation =
        std::sqrt(squares / count + op.getEpsilon().convertToDouble());
    for (int64_t place : places)
      result.reals[place] =
          (input.reals[place] - mean) / deviation * weight.reals[channel];
    means.reals[channel] += mean / static_cast<double>(runs);
    variances.reals[channel] +=
        squares / (count - 1) / static_cast<double>(runs);
  }
}

void run(nn::CrossEntropyOp op, Frame &frame) {
  const Tensor &input = frame[op.getInput()];
  const Tensor &labels = frame[op.getLabels()];
  Tensor &result = frame.define(op.getResult());
  Tensor &lse = frame.define(op.getLse());
  Lanes lanes(input.shape(), input.shape().size() - 1);
  for (int64_t lane = 0; lane < lanes.count(); ++lane) {
    std::vector<double> logits = readLane(input, lanes, lane);
    lse.reals[lane] = logSumExp(logits);
    result.reals[lane] = lse.reals[lane] - logits[labels.integers[lane]];
  }
}

} // namespace

bool runComposite(Operation *op, Frame &frame) {
  return dispatch<nn::SoftmaxOp, nn::LogSoftmaxOp, nn::NormOp, nn::BatchNormOp,
                  nn::CrossEntropyOp>(op,
                                      [&](auto typed) { run(typed, frame); });
}

} // namespace epl::interpreter
