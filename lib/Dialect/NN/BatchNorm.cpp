// Batch norm. Its parts are differentiated and laid out, never the whole.

#include "Checks.h"
#include "epl/Dialect/NN/MathBuilder.h"

using namespace mlir;

namespace epl::nn {

LogicalResult BatchNormOp::verify() {
  ArrayRef<int64_t> shape = shapeOf(getInput());
  if (shape.size() < 2)
    return emitOpError("needs rows and channels");
  if (!getEpsilon().isFinite() || getEpsilon().isNegative())
    return emitOpError("needs an epsilon that is finite and not negative");
  auto runs = static_cast<int64_t>(getRuns());
  if (runs < 1 || shape[0] % runs != 0 ||
      countOf(getInput()) / runs / shape[1] < 2)
    return emitOpError() << "cannot divide " << shape[0] << " rows into "
                         << runs << " runs with two values for each channel";
  return checkShape(*this, "weight", getWeight(), shape[1]);
}

KeptUntil BatchNormOp::getKeptUntil() { return KeptUntil::Differentiation; }

bool BatchNormOp::hasGradient(unsigned) { return false; }

SmallVector<Value> BatchNormOp::decompose(MathBuilder &b) {
  // Several runs get an axis of their own, which is then the one that devices
  // and micro-batches divide.
  auto runs = static_cast<int64_t>(getRuns());
  Shape shape(shapeOf(getInput())), kept{1};
  if (runs > 1) {
    shape[0] /= runs;
    shape.insert(shape.begin(), runs);
    kept = {0, 2};
  }
  Value x = b.reshape(getInput(), shape);
  Shape axes = otherDims(rankOf(x), kept);
  Value mean = b.reduce(Reduction::Mean, x, axes);
  Value centred = b.sub(x, b.broadcastAlong(mean, x, axes));
  // The variance's slope in the mean is zero. Leaving it out saves the gradient
  // a pass over the input.
  Value deviation =
      b.sub(x, b.broadcastAlong(b.unary<DetachOp>(mean), x, axes));
  Value variance = b.reduce(Reduction::Mean, b.square(deviation), axes);
  Value scale = b.div(b.broadcast(getWeight(), shapeOf(mean), rankOf(mean) - 1),
                      b.sqrt(b.add(variance, getEpsilon().convertToDouble())));
  Value result = b.mul(centred, b.broadcastAlong(scale, x, axes));

  auto overRuns = [&](Value each) {
    return runs > 1 ? b.reduce(Reduction::Mean, each, 0) : each;
  };
  double count =
      static_cast<double>(countOf(x)) / static_cast<double>(countOf(mean));
  return {b.reshape(result, shapeOf(getInput())), overRuns(mean),
          b.mul(overRuns(variance), count / (count - 1))};
}

} // namespace epl::nn
