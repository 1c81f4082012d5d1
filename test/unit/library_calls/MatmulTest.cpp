// Matrix products against a naive reference.

#include "Harness.h"

#include <gtest/gtest.h>

#include <numeric>

namespace epl::runtime::test {
namespace {

View randomMatrices(Harness &harness, const Index &batch, int64_t rows,
                    int64_t columns, bool isInput) {
  Index shape = join(batch, {rows, columns});
  Index order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (harness.oneIn(2))
    std::swap(order.end()[-1], order.end()[-2]);
  if (!batch.empty() && harness.oneIn(3))
    std::swap(order.end()[-2], order.end()[-3]);
  View view = harness.tensor(shape, order, harness.between(0, 1) * 3);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1)
      view.strides[dim] = harness.between(0, 5);
    else if (isInput && dim < batch.size() && harness.oneIn(4))
      view.strides[dim] = 0;
  }
  return view;
}

void checkProduct(Harness &harness, const View &a, const View &b,
                  const View &c) {
  int64_t k = a.shape.back();
  bool adds = harness.oneIn(3);
  forEachIndex(c.shape, [&](const Index &index) {
    Index left = index;
    Index right = index;
    left.back() = right.end()[-2] = 0;
    const float *row = &harness.value(a, left);
    const float *column = &harness.value(b, right);
    double sum = adds ? harness.value(c, index) : 0;
    for (int64_t i = 0; i < k; ++i)
      sum +=
          double{row[i * a.strides.back()]} * column[i * b.strides.end()[-2]];
    harness.expected(c, index) = sum;
  });
  harness.check("matmul", {a, b}, {c}, {{"adds", adds}});
}

void checkProduct(Harness &harness, const Index &batch, int64_t m, int64_t n,
                  int64_t k) {
  View a = randomMatrices(harness, batch, m, k, true);
  View b = randomMatrices(harness, batch, k, n, true);
  checkProduct(harness, a, b, randomMatrices(harness, batch, m, n, false));
}

/// The matmuls of a layer's backward pass, where every `period`-th token has no
/// gradient. With `overflows`, an infinity meets such a token.
void checkBackwardPass(Harness &harness, int64_t tokens, int64_t inputs,
                       int64_t outputs, int64_t period, bool overflows) {
  View gradient = harness.tensor({tokens, outputs}, {}, harness.between(0, 3));
  for (int64_t token = 0; token < tokens; token += period)
    std::fill_n(&harness.value(gradient, {token, 0}), outputs, -0.0F);
  // One element is enough to keep a token.
  if (period > 1)
    harness.value(gradient, {period, outputs - 1}) = 3;
  View weight = harness.tensor({outputs, inputs});
  View input = harness.tensor({tokens, inputs});
  if (overflows)
    harness.value(weight, {1, 2}) = harness.value(input, {0, 2}) = INFINITY;
  auto transposed = [](View view) {
    std::ranges::reverse(view.shape);
    std::ranges::reverse(view.strides);
    return view;
  };
  checkProduct(harness, gradient, weight, harness.tensor({tokens, inputs}));
  if (harness.oneIn(2))
    checkProduct(harness, transposed(gradient), input,
                 harness.tensor({outputs, inputs}));
  else
    checkProduct(harness, transposed(input), gradient,
                 harness.tensor({inputs, outputs}));
}

TEST(Matmul, TokensWithoutAGradient) {
  for (unsigned seed = 0; seed < 24 && !HasFailure(); ++seed) {
    Harness harness(seed);
    checkBackwardPass(harness, 130, 70, 300, 1 + seed % 3, seed % 4 == 3);
  }
}

TEST(Matmul, TokensThatAreCopiedInSeveralChunks) {
  Harness harness(0);
  checkBackwardPass(harness, 72, 48, 150000, 6, false);
}

TEST(Matmul, SmallBatchedProducts) {
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    Harness harness(seed);
    auto size = [&] { return harness.oneIn(4) ? 1 : harness.between(2, 50); };
    Index batch(harness.between(0, 2));
    for (int64_t &count : batch)
      count = harness.between(1, 4);
    Index sizes = {size(), size(), size()};
    checkProduct(harness, batch, sizes[0], sizes[1], sizes[2]);
  }
}

TEST(Matmul, ProductsThatThreadsShare) {
  const std::vector<Index> shapes = {{301, 70, 65}, {35, 413, 90},
                                     {9, 7, 5000},  {1, 700, 300},
                                     {700, 1, 300}, {500, 400, 1}};
  for (unsigned seed = 0; seed < 24 && !HasFailure(); ++seed) {
    Harness harness(seed);
    const Index &sizes = shapes[seed % shapes.size()];
    checkProduct(harness, {harness.between(1, 2)}, sizes[0], sizes[1],
                 sizes[2]);
  }
}

TEST(Matmul, ProductsOfManyBlocks) {
  const std::vector<Index> shapes = {
      {601, 211, 70}, {200, 300, 530}, {1700, 97, 65}, {19, 512, 70}};
  for (unsigned seed = 0; seed < 24 && !HasFailure(); ++seed) {
    Harness harness(seed);
    const Index &sizes = shapes[seed % shapes.size()];
    checkProduct(harness, {harness.oneIn(4) ? 2 : 1}, sizes[0], sizes[1],
                 sizes[2]);
  }
}

} // namespace
} // namespace epl::runtime::test
