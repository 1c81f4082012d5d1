// Runs a routine on seeded tensors and compares it with a reference.

#include "Harness.h"

#include "Simd.h"

#include <gtest/gtest.h>
#include <omp.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

namespace epl::runtime::test {
namespace {

/// Fills all memory that a routine must not depend on.
const float poison = std::nanf("");

size_t placeOf(const View &view, const Index &index) {
  return std::inner_product(index.begin(), index.end(), view.strides.begin(),
                            view.offset / int64_t{sizeof(float)});
}

std::vector<size_t> placesOf(const View &view) {
  std::vector<size_t> places;
  forEachIndex(view.shape, [&](const Index &index) {
    places.push_back(placeOf(view, index));
  });
  return places;
}

bool sameBits(const std::vector<float> &a, const std::vector<float> &b) {
  return std::ranges::equal(a, b, [](float x, float y) {
    return std::bit_cast<uint32_t>(x) == std::bit_cast<uint32_t>(y);
  });
}

void runWithDirtyScratch(LibraryCall &routine, std::vector<float> &arena) {
  struct alignas(64) Line {
    std::array<uint8_t, 64> bytes;
  };
  Line dirty{};
  dirty.bytes.fill(0xff);
  std::vector<Line> scratch((routine.scratchBytes() + 63) / 64 + 1, dirty);
  routine.run(reinterpret_cast<std::byte *>(arena.data()),
              reinterpret_cast<std::byte *>(scratch.data()));
  EXPECT_EQ(scratch.back().bytes, dirty.bytes) << "wrote past its scratch";
}

} // namespace

void forEachIndex(const Index &shape,
                  const std::function<void(const Index &)> &visit) {
  Index index(shape.size(), 0);
  for (bool more = true; more;) {
    visit(index);
    more = false;
    for (size_t dim = shape.size(); !more && dim-- > 0;) {
      index[dim] = (index[dim] + 1) % shape[dim];
      more = index[dim] != 0;
    }
  }
}

Index join(Index first, const Index &second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

int64_t Harness::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random()) % (high - low + 1);
}

View Harness::tensor(const Index &shape, Index order, int64_t gap) {
  if (order.empty()) {
    order.resize(shape.size());
    std::iota(order.begin(), order.end(), 0);
  }
  View view{static_cast<int64_t>(arena.size() * sizeof(float)), shape,
            Index(shape.size())};
  int64_t size = 1;
  for (int64_t dim : std::views::reverse(order)) {
    view.strides[dim] = size;
    size = size * shape[dim] + gap;
  }
  arena.resize((arena.size() + size) / 16 * 16 + 32, poison);
  reference.resize(arena.size(), 0);
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (size_t place : placesOf(view))
    arena[place] = uniform(random);
  return view;
}

View Harness::image(const Index &shape) {
  Index order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return tensor(shape, order);
}

View Harness::integers(const Index &shape, const std::vector<int64_t> &values) {
  View view = tensor(join(shape, {2}));
  std::memcpy(&arena[placeOf(view, {})], values.data(),
              values.size() * sizeof(int64_t));
  view.shape.pop_back();
  view.strides.pop_back();
  for (int64_t &stride : view.strides)
    stride /= 2;
  return view;
}

float &Harness::value(const View &view, const Index &index) {
  return arena[placeOf(view, index)];
}

double &Harness::expected(const View &view, const Index &index) {
  return reference[placeOf(view, index)];
}

void Harness::compare(const std::vector<size_t> &places,
                      double tolerance) const {
  // Masked rows have huge values, which must not excuse errors in the others.
  double largest = 1;
  for (size_t place : places)
    if (std::abs(reference[place]) < 1e6)
      largest = std::max(largest, std::abs(reference[place]));
  for (size_t i = 0; i < places.size(); ++i) {
    double want = reference[places[i]];
    double got = arena[places[i]];
    if (got == want || (std::isnan(got) && std::isnan(want)))
      continue;
    ASSERT_TRUE(std::isfinite(want)) << "element " << i << " is " << got;
    ASSERT_NEAR(got, want, tolerance * std::max(largest, std::abs(want)))
        << "element " << i;
  }
}

void Harness::check(const std::string &routine, const std::vector<View> &inputs,
                    const std::vector<View> &outputs,
                    const nlohmann::json &attributes, double tolerance) {
  std::string call = routine + " " + attributes.dump();
  for (const View &input : inputs)
    call += " " + nlohmann::json(input.shape).dump();
  std::vector<std::vector<size_t>> written;
  std::ranges::transform(outputs, std::back_inserter(written), placesOf);
  auto poisonOutputs = [&](std::vector<float> memory) {
    for (const std::vector<size_t> &places : written)
      for (size_t place : places)
        memory[place] = poison;
    return memory;
  };
  const std::vector<float> poisoned = poisonOutputs(arena);
  const std::vector<float> before =
      attributes.value("adds", false) ? arena : poisoned;

  // Each width meets each thread count over a few seeds.
  int64_t turn = between(0, 2);
  for (int threads = 1; threads <= 3; ++threads) {
    cpu::activeLanes() = std::min(4 << (turn++ % 3), cpu::hostLanes());
    SCOPED_TRACE(testing::Message() << call << ", " << threads << " threads, "
                                    << cpu::activeLanes() << " lanes");
    omp_set_num_threads(threads);
    auto prepared = prepareCpuLibraryCall(routine, inputs, outputs, attributes);
    arena = before;
    runWithDirtyScratch(*prepared, arena);
    for (const std::vector<size_t> &places : written)
      compare(places, tolerance);
    EXPECT_TRUE(sameBits(poisonOutputs(arena), poisoned)) << "a stray write";

    std::vector<float> again = before;
    runWithDirtyScratch(*prepared, again);
    EXPECT_TRUE(sameBits(again, arena)) << "two runs differ";
  }
}

std::string refusal(const std::string &routine, const std::vector<View> &inputs,
                    const std::vector<View> &outputs,
                    const nlohmann::json &attributes) {
  try {
    prepareCpuLibraryCall(routine, inputs, outputs, attributes);
  } catch (const std::runtime_error &error) {
    return error.what();
  }
  return "accepted";
}

} // namespace epl::runtime::test
