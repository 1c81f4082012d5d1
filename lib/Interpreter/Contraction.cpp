// The einsum of two tensors, as a batch of matrix products, and grouped
// products.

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

/// Each row's group. Sorted rows after the last group's have none.
template <typename Op>
std::vector<int64_t> groupsOf(Op op, const Frame &frame) {
  const std::vector<int64_t> &given = frame[op.getGroups()].integers;
  if (!op.getSorted())
    return given;
  std::vector<int64_t> groups;
  for (auto [group, size] : llvm::enumerate(given))
    groups.insert(groups.end(), size, static_cast<int64_t>(group));
  return groups;
}

void run(nn::GroupedMatmulOp op, Frame &frame) {
  const Tensor &lhs = frame[op.getLhs()], &rhs = frame[op.getRhs()];
  Tensor &result = frame.define(op);
  int64_t inner = lhs.shape()[1], columns = result.shape()[1];
  std::vector<int64_t> groups = groupsOf(op, frame);
  std::fill(result.reals.begin() + std::ssize(groups) * columns,
            result.reals.end(), NAN);
  for (auto [row, group] : llvm::enumerate(groups)) {
    const double *matrix = &rhs.reals[group * inner * columns];
    for (int64_t k = 0; k < inner; ++k)
      for (int64_t n = 0; n < columns; ++n)
        result.reals[row * columns + n] +=
            lhs.reals[row * inner + k] *
            matrix[op.getTransposed() ? n * inner + k : k * columns + n];
  }
}

void run(nn::GroupedOuterOp op, Frame &frame) {
  const Tensor &lhs = frame[op.getLhs()], &rhs = frame[op.getRhs()];
  Tensor &result = frame.define(op);
  int64_t height = lhs.shape()[1], width = rhs.shape()[1];
  for (auto [row, group] : llvm::enumerate(groupsOf(op, frame)))
    for (int64_t m = 0; m < height; ++m)
      for (int64_t n = 0; n < width; ++n)
        result.reals[(group * height + m) * width + n] +=
            lhs.reals[row * height + m] * rhs.reals[row * width + n];
}

} // namespace

bool runContraction(Operation *op, Frame &frame) {
  return dispatch<nn::ContractOp, nn::GroupedMatmulOp, nn::GroupedOuterOp>(
      op, [&](auto typed) { run(typed, frame); });
}

} // namespace epl::interpreter
