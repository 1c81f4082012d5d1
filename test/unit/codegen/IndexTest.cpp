// Symbolic indices against brute force, on random chains of views.

#include "Kernel/Index.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

using namespace epl::codegen;

namespace {

using Numbers = std::vector<int64_t>;

/// An index over one variable, and its value for each of the variable's.
struct Chain {
  Variable variable;
  Index index;
  Numbers values;
  /// The elements of the tensor that it addresses.
  int64_t size;
};

int64_t valueOf(const Index &index, int64_t variable) {
  int64_t value = index.offset();
  for (Digit digit : index.digits())
    value += digit.factor * (variable / digit.divisor % digit.extent);
  return value;
}

Numbers coordinatesOf(int64_t position, const Numbers &shape) {
  Numbers coordinates(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; position /= shape[dim])
    coordinates[dim] = position % shape[dim];
  return coordinates;
}

class IndexTest : public testing::Test {
protected:
  int64_t below(int64_t limit) {
    return static_cast<int64_t>(random() % static_cast<uint64_t>(limit));
  }

  Numbers shapeOf(int64_t size) {
    Numbers shape(1 + below(4), 1);
    for (int64_t prime = 2; size > 1; ++prime)
      for (; size % prime == 0; size /= prime)
        shape[below(std::ssize(shape))] *= prime;
    return shape;
  }

  /// Looks through a reshape and then a transpose, with each dimension sliced,
  /// reversed or broadcast at random. Does nothing if that needs a division.
  void addView(Chain &chain) {
    Numbers shape = shapeOf(chain.size), order(shape.size());
    std::optional<Coordinates> at = chain.index.tryCoordinates(shape);
    if (!at)
      return;
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    Numbers strides(shape.size());
    int64_t offset = 0;
    chain.size = 1;
    for (int64_t dim : order) {
      int64_t start = below(3) / 2, step = 1 + below(4) / 3, kind = below(8);
      if (kind == 0)
        continue;
      strides[dim] = chain.size * (kind == 1 ? -step : step);
      offset +=
          chain.size * (start + (kind == 1 ? step * (shape[dim] - 1) : 0));
      chain.size *= start + step * shape[dim];
    }
    chain.index = dot(*at, strides) + offset;
    for (int64_t &value : chain.values)
      value = std::inner_product(strides.begin(), strides.end(),
                                 coordinatesOf(value, shape).begin(), offset);
  }

  std::vector<Chain> chains() {
    std::vector<Chain> all;
    for (int round = 0; round < 3000; ++round) {
      Variable variable{0, (1 + below(6)) * (1 + below(6)) * (1 + below(4))};
      Chain chain{variable, variable, Numbers(variable.range), variable.range};
      std::iota(chain.values.begin(), chain.values.end(), 0);
      for (int64_t views = below(4); views > 0; --views)
        addView(chain);
      all.push_back(chain);
    }
    return all;
  }

  std::mt19937_64 random{7};
};

TEST_F(IndexTest, FollowsViewsAndKnowsItsBounds) {
  for (const Chain &chain : chains()) {
    for (int64_t each = 0; each < chain.variable.range; ++each)
      ASSERT_EQ(valueOf(chain.index, each), chain.values[each]);
    ASSERT_EQ(chain.index.lowest(), std::ranges::min(chain.values));
    ASSERT_EQ(chain.index.highest(), std::ranges::max(chain.values));
  }
}

TEST_F(IndexTest, CoordinatesAreExactOrRefused) {
  int found = 0, refused = 0;
  for (const Chain &chain : chains()) {
    Numbers shape = shapeOf(chain.size);
    std::optional<Coordinates> at = chain.index.tryCoordinates(shape);
    ++(at ? found : refused);
    if (!at)
      continue;
    for (int64_t each = 0; each < chain.variable.range; ++each) {
      Numbers got;
      for (const Index &coordinate : *at)
        got.push_back(valueOf(coordinate, each));
      ASSERT_EQ(got, coordinatesOf(chain.values[each], shape));
    }
    // However it was reached, an index has one form.
    ASSERT_EQ(flatten(*at, shape), chain.index);
  }
  EXPECT_GT(found, 1500);
  EXPECT_GT(refused, 100);
}

TEST_F(IndexTest, AWholeVariableTakesAnyShape) {
  for (int64_t range = 1; range <= 360; ++range) {
    Variable variable{0, range};
    Numbers shape = shapeOf(range);
    ASSERT_EQ(flatten(unflatten(variable, shape), shape), Index(variable));
  }
}

TEST_F(IndexTest, StrideIsTheMoveFromZero) {
  for (const Chain &chain : chains())
    for (Digit digit : chain.index.digits())
      for (int64_t unit = digit.divisor; unit < digit.divisor * digit.extent;
           unit += digit.divisor)
        ASSERT_EQ(chain.index.strideAt(chain.variable, unit),
                  chain.values[unit] - chain.values[0]);
}

// A wrong answer here would let two threads write one element.
TEST_F(IndexTest, MatchingRunsStayApart) {
  int divided = 0;
  for (const Chain &chain : chains()) {
    int64_t range = chain.variable.range;
    int64_t runs = chain.index.matchingRuns(chain.variable, chain.size);
    divided += runs > 1 ? 1 : 0;
    ASSERT_EQ(range % runs, 0);
    ASSERT_EQ(chain.size % runs, 0);
    for (int64_t each = 0; each < range; ++each)
      ASSERT_EQ(chain.values[each] / (chain.size / runs),
                each / (range / runs));
  }
  EXPECT_GT(divided, 500);
}

TEST_F(IndexTest, KeepsVariablesApart) {
  Variable row{0, 4}, column{1, 6};
  Index position = flatten({row, column}, {4, 6});
  EXPECT_EQ(position.strideAt(row, 1), 6);
  EXPECT_EQ(position.matchingRuns(row, 24), 4);
  EXPECT_EQ(position.matchingRuns(column, 24), 1);
  EXPECT_EQ(position.tryCoordinates({4, 6}), Coordinates({row, column}));
  EXPECT_FALSE(position.tryCoordinates({6, 4}));
}

} // namespace
