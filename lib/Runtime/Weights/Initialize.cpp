// The values of initialisers. Each depends on its index in the whole tensor,
// and so not on the layout.

#include "Support/Messages.h"
#include "Support/Threads.h"
#include "Weights/Part.h"
#include "Weights/State.h"
#include "epl/Support/Random.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace epl::runtime {

/// Box and Muller's transform.
static double normalValue(const Initializer &initializer, uint64_t key,
                          uint64_t index) {
  float radius =
      std::sqrt(-2 * std::log(1 - random::uniformAt(key, 2 * index)));
  float angle =
      2 * std::numbers::pi_v<float> * random::uniformAt(key, 2 * index + 1);
  return initializer.a + initializer.b * radius * std::cos(angle);
}

static double initialValue(const Initializer &initializer, uint64_t key,
                           int64_t index) {
  for (auto [first, count, value] : initializer.fills)
    if (index >= first && index - first < count)
      return value;
  if (initializer.kind == Initializer::Kind::Constant)
    return initializer.a;
  if (initializer.kind == Initializer::Kind::Uniform)
    return initializer.a +
           (initializer.b - initializer.a) * random::uniformAt(key, index);
  constexpr int maxDraws = 100;
  for (int draw = 0; draw < maxDraws; ++draw, key = random::mix64(key + 1))
    if (double value = normalValue(initializer, key, index);
        value >= initializer.lowest && value <= initializer.highest)
      return value;
  return std::min(std::max(initializer.a, initializer.lowest),
                  initializer.highest);
}

void initialize(const StateTensor &tensor, Place place, uint64_t seed,
                Device &device) {
  const Initializer &initializer = tensor.initializer.value();
  uint64_t nameHash = 0;
  for (char letter : tensor.name)
    nameHash = random::mix64(nameHash + static_cast<unsigned char>(letter));
  uint64_t key = random::streamKey(seed, 0, nameHash);

  bool isConstant = initializer.kind == Initializer::Kind::Constant &&
                    initializer.fills.empty();
  int64_t width = byteWidth(tensor.type);
  int64_t longest = std::min(tensor.heldElements(), pieceElements);
  std::vector<double> values(longest, initializer.a);
  std::vector<std::byte> buffer(longest * width);
  auto convert = [&](int64_t count) {
    if (auto lost = convertElements(ElementType::F64,
                                    std::as_bytes(std::span(values)).data(),
                                    tensor.type, buffer.data(), count))
      fail("the initialiser of ", quote(tensor.name), " gives ", lost->text,
           ", which does not fit its type ", nameOf(tensor.type));
  };
  if (isConstant)
    convert(longest);
  forEachPiece(tensor, place, [&](const std::vector<Run> &runs) {
    pulse();
    for (const Run &run : runs) {
      if (!isConstant) {
#pragma omp parallel for if (run.count >= 1024)
        for (int64_t i = 0; i < run.count; ++i)
          values[i] = initialValue(initializer, key, run.inWhole + i);
        convert(run.count);
      }
      device.write(tensor.offset + run.inPart * width,
                   std::span(buffer).first(run.count * width));
    }
  });
}

} // namespace epl::runtime
