// Products of 16-bit matrices against a naive reference.

#include "Gemm.h"
#include "Harness.h"
#include "epl/Runtime/BrainFloat.h"

#include <gtest/gtest.h>

#include <map>

namespace epl::runtime::test {
namespace {

/// Random matrices of one type, each by rows or by columns and with a gap.
template <typename Element>
struct Matrices {
  Matrices(std::vector<std::byte> &arena, ElementType type, const Index &shape,
           Harness &random)
      : arena(arena), view{std::ssize(arena), shape, {}, type} {
    int64_t gap = random.between(0, 2);
    view.strides = random.oneIn(2) ? Index{0, shape[2] + gap, 1}
                                   : Index{0, 1, shape[1] + gap};
    view.strides[0] = (shape[1] + gap) * (shape[2] + gap);
    arena.resize(arena.size() + sizeof(float) * shape[0] * view.strides[0]);
    forEachIndex(shape, [&](const Index &i) {
      at(i[0], i[1], i[2]) =
          Element(static_cast<float>(random.between(-64, 64)) / 64);
    });
  }

  Element &at(int64_t batch, int64_t row, int64_t column) {
    return cpu::at<Element>(
        arena.data(),
        view.offset)[batch * view.strides[0] + row * view.strides[1] +
                     column * view.strides[2]];
  }

  std::vector<std::byte> &arena;
  View view;
};

template <typename Narrow, typename Result>
void checkProduct(ElementType type, unsigned seed, const Index &sizes) {
  Harness random(seed);
  std::vector<std::byte> arena;
  Matrices<Narrow> a(arena, type, {sizes[0], sizes[1], sizes[3]}, random);
  Matrices<Narrow> b(arena, type, {sizes[0], sizes[3], sizes[2]}, random);
  Matrices<Result> c(arena, sizeof(Result) == 4 ? ElementType::F32 : type,
                     {sizes[0], sizes[1], sizes[2]}, random);
  bool adds = sizeof(Result) == 4 && seed % 4 == 1;
  std::map<Index, float> before;
  forEachIndex(c.view.shape, [&](const Index &i) {
    before[i] = adds ? static_cast<float>(c.at(i[0], i[1], i[2])) : 0;
  });
  auto routine = prepareCpuLibraryCall("matmul", {a.view, b.view}, {c.view},
                                       {{"adds", adds}});
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };
  std::vector<Line> scratch(routine->scratchBytes() / sizeof(Line) + 1);
  routine->run(arena.data(), scratch.front().bytes.data());

  // Multiples of 2^-12 below 2^12 sum exactly in f32, but not in 16 bits.
  int64_t wrong = 0;
  forEachIndex(c.view.shape, [&](const Index &i) {
    float sum = before[i];
    for (int64_t k = 0; k < sizes[3]; ++k)
      sum += static_cast<float>(a.at(i[0], i[1], k)) *
             static_cast<float>(b.at(i[0], k, i[2]));
    wrong += static_cast<float>(c.at(i[0], i[1], i[2])) !=
             static_cast<float>(Result(sum));
  });
  EXPECT_EQ(wrong, 0) << "seed " << seed;
}

TEST(LowPrecisionGemm, SumsInF32AndRoundsOnce) {
  // The batch, rows, columns and depth. The last ones take several blocks.
  const std::vector<Index> shapes = {{1, 1, 1, 1},    {3, 5, 7, 9},
                                     {2, 1, 40, 33},  {1, 70, 1, 64},
                                     {1, 530, 9, 20}, {1, 6, 520, 1100}};
  for (unsigned seed = 0; seed < 4 * shapes.size(); ++seed) {
    const Index &sizes = shapes[seed % shapes.size()];
    checkProduct<_Float16, _Float16>(ElementType::F16, seed, sizes);
    checkProduct<_Float16, float>(ElementType::F16, seed, sizes);
    for (bool isNative : {false, true}) {
      cpu::usesLowPrecisionArithmetic() = isNative;
      checkProduct<BrainFloat, BrainFloat>(ElementType::BF16, seed, sizes);
      checkProduct<BrainFloat, float>(ElementType::BF16, seed, sizes);
    }
  }
}

TEST(LowPrecisionGemm, RefusesMixedTypes) {
  View wide{0, {2, 2}, {2, 1}}, narrow{0, {2, 2}, {2, 1}, ElementType::F16};
  EXPECT_NE(refusal("matmul", {wide, narrow}, {wide}, {}).find("one type"),
            std::string::npos);
  EXPECT_NE(refusal("pool", {narrow}, {narrow}, {}).find("only products"),
            std::string::npos);
}

} // namespace
} // namespace epl::runtime::test
