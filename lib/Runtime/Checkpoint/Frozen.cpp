#include "Checkpoint/Frozen.h"

#include "Support/Messages.h"
#include "Support/Threads.h"
#include "Weights/Part.h"
#include "epl/Support/Random.h"

namespace epl::runtime {

/// A sum over the elements, so that the ranks' parts add up in any order.
static uint64_t digestOfPart(const StateTensor &tensor, Place place,
                             Device &device) {
  uint64_t sum = 0;
  std::vector<std::byte> buffer;
  forEachPiece(tensor, place, [&](const std::vector<Run> &runs) {
    pulse();
    Stretch stretch(tensor, runs, buffer);
    device.read(tensor.offset + stretch.offset, stretch.bytes);
    for (const Run &run : runs) {
      const std::byte *first =
          &stretch.bytes[run.inPart * stretch.width - stretch.offset];
      for (int64_t i = 0; i < run.count; ++i) {
        uint16_t bits = 0;
        std::memcpy(&bits, first + i * sizeof bits, sizeof bits);
        sum += random::mix64(static_cast<uint64_t>(run.inWhole + i) << 16 |
                             uint64_t{bits});
      }
    }
  });
  return sum;
}

bool hasFrozenWeights(const Program &program) {
  return std::ranges::any_of(program.stages, [](const Stage &stage) {
    return std::ranges::any_of(stage.state, isFrozen);
  });
}

std::map<std::string, std::string>
digestFrozenWeights(const Program &program, Device &device, Network &network) {
  std::vector<const StateTensor *> frozen;
  std::string own;
  Place place = network.place();
  for (const Stage &stage : program.stages) {
    for (const StateTensor &tensor : stage.state) {
      if (!isFrozen(tensor))
        continue;
      frozen.push_back(&tensor);
      bool holds = &stage == &program.stages[place.stage] &&
                   isFirstHolder(tensor, place);
      own += concat(holds ? digestOfPart(tensor, place, device) : 0, " ");
    }
  }
  if (frozen.empty())
    return {};
  std::vector<uint64_t> sums(frozen.size());
  for (const std::string &text : network.gather(own)) {
    std::istringstream terms(text);
    for (uint64_t &sum : sums) {
      uint64_t term = 0;
      terms >> term;
      sum += term;
    }
  }
  std::map<std::string, std::string> digests;
  for (size_t i = 0; i < frozen.size(); ++i)
    digests[frozen[i]->name] =
        concat(nameOf(frozen[i]->type), " ", toString(frozen[i]->wholeShape()),
               " ", sums[i]);
  return digests;
}

} // namespace epl::runtime
