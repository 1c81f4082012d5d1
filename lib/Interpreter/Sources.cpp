// Constants, positions and random numbers.

#include "Frame.h"

#include "epl/Support/Random.h"

#include <numbers>

using namespace mlir;

namespace epl::interpreter {
namespace {

void run(nn::ConstantOp op, Frame &frame) {
  Tensor &result = frame.define(op);
  if (result.isReal())
    llvm::transform(op.getValue().getValues<APFloat>(), result.reals.begin(),
                    [](const APFloat &x) { return x.convertToDouble(); });
  else
    llvm::transform(op.getValue().getValues<APInt>(), result.integers.begin(),
                    [](const APInt &x) { return x.getSExtValue(); });
}

void run(nn::IotaOp op, Frame &frame) {
  Tensor &result = frame.define(op);
  result.integers = stridedOffsets(result.shape(), op.getSteps());
}

uint64_t keyOf(uint64_t stream, const Frame &frame) {
  return random::streamKey(frame.run.seed, frame.run.step, stream);
}

void run(nn::KeyOp op, Frame &frame) {
  frame.define(op).integers[0] =
      static_cast<int64_t>(keyOf(op.getStream(), frame));
}

void run(nn::RandomOp op, Frame &frame) {
  uint64_t key = frame[op.getKey()].integers[0];
  const Tensor &positions = frame[op.getPositions()];
  Tensor &result = frame.define(op);
  auto uniform = [&](uint64_t p) -> double {
    return random::uniformAt(key, p);
  };
  bool isNormal = op.getDistribution() == nn::Distribution::Normal;
  for (int64_t i = 0; i < result.size(); ++i) {
    uint64_t p = positions.integers[i];
    result.reals[i] =
        isNormal ? std::sqrt(-2 * std::log(1 - uniform(2 * p))) *
                       std::cos(2 * std::numbers::pi * uniform(2 * p + 1))
                 : uniform(p);
  }
}

void run(nn::DropoutOp op, Frame &frame) {
  const Tensor &input = frame[op.getInput()];
  Tensor &result = frame.define(op);
  uint64_t key = keyOf(op.getStream(), frame);
  double rate = op.getRate().convertToDouble();
  for (int64_t p = 0; p < result.size(); ++p)
    if (random::uniformAt(key, p) >= static_cast<float>(rate))
      result.reals[p] = input.reals[p] / (1 - rate);
}

} // namespace

bool runSource(Operation *op, Frame &frame) {
  return dispatch<nn::ConstantOp, nn::IotaOp, nn::KeyOp, nn::RandomOp,
                  nn::DropoutOp>(op, [&](auto typed) { run(typed, frame); });
}

} // namespace epl::interpreter
