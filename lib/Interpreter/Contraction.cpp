// The einsum of two tensors, as a batch of matrix products.

#include "Frame.h"

using namespace mlir;

namespace epl::interpreter {
namespace {

/// The letters of `a` that `b` has, or that it lacks.
std::string filter(StringRef a, StringRef b, bool shared) {
  std::string letters;
  for (char letter : a)
    if (b.contains(letter) == shared)
      letters += letter;
  return letters;
}

/// The elements of a tensor whose dimensions are `letters`, as seen with its
/// dimensions in another order.
Offsets inOrder(const Tensor &tensor, StringRef letters, StringRef order) {
  SmallVector<int64_t> ownStrides = rowMajorStrides(tensor.shape());
  SmallVector<int64_t> shape;
  SmallVector<int64_t> strides;
  for (char letter : order) {
    shape.push_back(tensor.shape()[letters.find(letter)]);
    strides.push_back(ownStrides[letters.find(letter)]);
  }
  return stridedOffsets(shape, strides);
}

void run(nn::ContractOp op, Frame &frame) {
  auto [inputLetters, out] = op.getEquation().split("->");
  auto [left, right] = inputLetters.split(',');
  const Tensor &lhs = frame[op.getLhs()];
  const Tensor &rhs = frame[op.getRhs()];
  Tensor &result = frame.define(op);

  std::string batch = filter(filter(left, right, true), out, true);
  std::string rows = filter(left, right, false);
  std::string inner = filter(left, out, false);
  std::string columns = filter(right, left, false);
  size_t m = inOrder(lhs, left, rows).size();
  size_t k = inOrder(lhs, left, inner).size();
  size_t n = inOrder(rhs, right, columns).size();

  Tensor a(lhs.type);
  Tensor b(rhs.type);
  Tensor c(result.type);
  a.take(lhs, inOrder(lhs, left, batch + rows + inner));
  b.take(rhs, inOrder(rhs, right, batch + inner + columns));
  for (size_t row = 0; row < c.reals.size() / n; ++row)
    for (size_t i = 0; i < k; ++i) {
      double factor = a.reals[row * k + i];
      const double *source = &b.reals[(row / m * k + i) * n];
      double *target = &c.reals[row * n];
      for (size_t j = 0; j < n; ++j)
        target[j] += factor * source[j];
    }
  result.put(c, inOrder(result, out, batch + rows + columns));
}

} // namespace

bool runContraction(Operation *op, Frame &frame) {
  return dispatch<nn::ContractOp>(op, [&](auto typed) { run(typed, frame); });
}

} // namespace epl::interpreter
