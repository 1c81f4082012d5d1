// Operations that combine the elements along axes.

#include "Frame.h"

using namespace mlir;

namespace epl::interpreter {
namespace {

double plus(double a, double b) { return a + b; }
int64_t plus(int64_t a, int64_t b) { return wrappingAdd(a, b); }

/// Result i combines `input[kept[i] + offset]` for each offset in `reduced`.
template <typename T>
void reduce(nn::Reduction kind, const std::vector<T> &input,
            const Offsets &kept, const Offsets &reduced,
            std::vector<T> &result) {
  for (size_t i = 0; i < result.size(); ++i) {
    T total = input[kept[i]];
    for (int64_t offset : llvm::drop_begin(reduced)) {
      T value = input[kept[i] + offset];
      if (kind == nn::Reduction::Max)
        total = maximum(total, value);
      else if (kind == nn::Reduction::Min)
        total = minimum(total, value);
      else
        total = plus(total, value);
    }
    if (kind == nn::Reduction::Mean)
      total /= static_cast<T>(reduced.size());
    result[i] = total;
  }
}

void run(nn::ReduceOp op, Frame &frame) {
  const Tensor &input = frame[op.getInput()];
  Tensor &result = frame.define(op);
  SmallVector<int64_t> keptShape(input.shape());
  SmallVector<int64_t> reducedShape(keptShape.size(), 1);
  for (int64_t axis : op.getAxes())
    std::swap(keptShape[axis], reducedShape[axis]);
  SmallVector<int64_t> strides = rowMajorStrides(input.shape());
  Offsets kept = stridedOffsets(keptShape, strides);
  Offsets reduced = stridedOffsets(reducedShape, strides);
  reduce(op.getKind(), input.reals, kept, reduced, result.reals);
  reduce(op.getKind(), input.integers, kept, reduced, result.integers);
}

void run(nn::ArgMaxOp op, Frame &frame) {
  const Tensor &input = frame[op.getInput()];
  Tensor &result = frame.define(op);
  Lanes lanes(input.shape(), op.getAxis());
  for (int64_t lane = 0; lane < lanes.count(); ++lane) {
    int64_t &best = result.integers[lane];
    for (int64_t i = 1; i < lanes.length; ++i) {
      int64_t a = lanes.at(lane, i);
      int64_t b = lanes.at(lane, best);
      if (input.isReal() ? beats(input.reals[a], input.reals[b])
                         : beats(input.integers[a], input.integers[b]))
        best = i;
    }
  }
}

void run(nn::ArgSortOp op, Frame &frame) {
  const Tensor &input = frame[op.getInput()];
  Tensor &order = frame.define(op.getOrder()),
         &places = frame.define(op.getPlaces());
  int64_t length = input.shape().back();
  for (int64_t first = 0; first < input.size(); first += length) {
    auto row = MutableArrayRef(order.integers).slice(first, length);
    std::iota(row.begin(), row.end(), 0);
    llvm::stable_sort(row, [&](int64_t a, int64_t b) {
      if (!op.getDescending())
        std::swap(a, b);
      return input.isReal()
                 ? beats(input.reals[first + a], input.reals[first + b])
                 : beats(input.integers[first + a], input.integers[first + b]);
    });
    for (auto [place, index] : llvm::enumerate(row))
      places.integers[first + index] = static_cast<int64_t>(place);
  }
}

template <typename T>
void scan(const std::vector<T> &input, const Lanes &lanes, bool reverse,
          std::vector<T> &result) {
  for (int64_t lane = 0; lane < lanes.count(); ++lane) {
    T total = 0;
    for (int64_t i = 0; i < lanes.length; ++i) {
      int64_t at = lanes.at(lane, reverse ? lanes.length - 1 - i : i);
      total = plus(total, input[at]);
      result[at] = total;
    }
  }
}

void run(nn::ScanOp op, Frame &frame) {
  const Tensor &input = frame[op.getInput()];
  Tensor &result = frame.define(op);
  Lanes lanes(input.shape(), op.getAxis());
  if (input.isReal())
    scan(input.reals, lanes, op.getReverse(), result.reals);
  else
    scan(input.integers, lanes, op.getReverse(), result.integers);
}

} // namespace

bool runReduction(Operation *op, Frame &frame) {
  return dispatch<nn::ReduceOp, nn::ArgMaxOp, nn::ArgSortOp, nn::ScanOp>(
      op, [&](auto typed) { run(typed, frame); });
}

} // namespace epl::interpreter
