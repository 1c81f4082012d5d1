// The arena is one allocation, in which ASan would see no overrun. This device
// runs each kernel and library call on copies of its buffers, which lie behind
// the arena with poisoned gaps between them.

#include "Collectives/Network.h"
#include "Support/Messages.h"
#include "epl/Runtime/Device.h"

#include <algorithm>
#include <cstdlib>
#include <sanitizer/asan_interface.h>

namespace epl::runtime {
namespace {

constexpr int64_t gapBytes = 1024;
constexpr int64_t roomForGaps = 4096 * gapBytes;
/// A NaN in every float type. It shows what oneDNN, which is not instrumented,
/// reads or writes in a gap.
constexpr std::byte filler{0xff};

/// One buffer of a launch. Its offset is to be changed to that of its copy.
struct Operand {
  int64_t *offset;
  int64_t bytes;
};

/// Buffers that overlap stay together.
struct Island {
  int64_t begin, end, copy;
};

std::vector<Island> spreadOut(std::vector<Operand> operands, int64_t base) {
  std::ranges::sort(operands, {}, [](Operand each) { return *each.offset; });
  std::vector<Island> islands;
  int64_t used = base;
  for (auto [offset, bytes] : operands) {
    if (islands.empty() || *offset >= islands.back().end)
      islands.push_back(
          {*offset, *offset,
           (used / gapBytes + 2) * gapBytes + *offset % gapBytes});
    Island &island = islands.back();
    island.end = std::max(island.end, *offset + bytes);
    used = island.copy + island.end - island.begin;
    *offset += island.copy - island.begin;
  }
  return islands;
}

class GuardedLaunch final : public Launch {
public:
  GuardedLaunch(std::function<void()> body, std::vector<Island> islands,
                std::byte *arena)
      : body(std::move(body)), islands(std::move(islands)), arena(arena) {}

  void run() override {
    for (const Island &island : islands) {
      std::ranges::copy(original(island), arena + island.copy);
      for (std::span gap : gapsAround(island))
        std::ranges::fill(gap, filler);
    }
    forEachGap(__asan_poison_memory_region);
    body();
    forEachGap(__asan_unpoison_memory_region);
    for (const Island &island : islands) {
      std::copy_n(arena + island.copy, island.end - island.begin,
                  arena + island.begin);
      for (std::span gap : gapsAround(island))
        if (std::ranges::count(gap, filler) != gapBytes) {
          printError(concat("a launch wrote outside the buffer at offset ",
                            island.begin));
          std::abort();
        }
    }
  }

private:
  std::span<std::byte> original(const Island &island) const {
    return {arena + island.begin, arena + island.end};
  }

  std::array<std::span<std::byte>, 2> gapsAround(const Island &island) const {
    std::byte *copy = arena + island.copy;
    return {std::span(copy - gapBytes, gapBytes),
            std::span(copy + (island.end - island.begin), gapBytes)};
  }

  void forEachGap(void (*visit)(const volatile void *, size_t)) const {
    for (const Island &island : islands)
      for (std::span gap : gapsAround(island))
        visit(gap.data(), gap.size());
  }

  std::function<void()> body;
  std::vector<Island> islands;
  std::byte *arena;
};

int64_t extentOf(const View &view) {
  int64_t elements = 1;
  for (size_t i = 0; i < view.shape.size(); ++i)
    elements += (view.shape[i] - 1) * view.strides[i];
  return elementCount(view.shape) == 0 ? 0 : elements * byteWidth(view.type);
}

class GuardedDevice final : public Device {
public:
  explicit GuardedDevice(int64_t arenaBytes)
      : arenaBytes(arenaBytes),
        cpu(createCpuDevice(2 * arenaBytes + roomForGaps)) {}

  std::unique_ptr<Launch> prepare(const KernelOp &given) override {
    KernelOp op = given;
    std::vector<Operand> operands(op.sizes.size());
    for (size_t i = 0; i < operands.size(); ++i)
      operands[i] = {&op.buffers[i], op.sizes[i]};
    std::vector<Island> islands = spreadOut(operands, arenaBytes);
    std::shared_ptr<Launch> launch = cpu->prepare(op);
    return std::make_unique<GuardedLaunch>([launch] { launch->run(); },
                                           std::move(islands), address(0));
  }

  /// The scratch memory is the call's own, and no larger than it asks for.
  std::unique_ptr<Launch> prepare(const CallOp &given) override {
    CallOp op = given;
    std::vector<Operand> operands;
    for (std::vector<View> *views : {&op.inputs, &op.outputs})
      for (View &view : *views)
        operands.push_back({&view.offset, extentOf(view)});
    std::vector<Island> islands = spreadOut(operands, arenaBytes);
    std::shared_ptr<LibraryCall> call = prepareCpuLibraryCall(
        op.routine, op.inputs, op.outputs, *op.attributes);
    auto body = [call, arena = address(0)] {
      constexpr std::align_val_t alignment{64};
      void *scratch = operator new(call->scratchBytes(), alignment);
      call->run(arena, static_cast<std::byte *>(scratch));
      operator delete(scratch, alignment);
    };
    return std::make_unique<GuardedLaunch>(body, std::move(islands),
                                           address(0));
  }

  void write(int64_t offset, std::span<const std::byte> bytes) override {
    cpu->write(offset, bytes);
  }
  void read(int64_t offset, std::span<std::byte> bytes) override {
    cpu->read(offset, bytes);
  }
  std::byte *address(int64_t offset) override { return cpu->address(offset); }
  StepQueue &addQueue(const Function &function, size_t scalarCount,
                      bool replays) override {
    return cpu->addQueue(function, scalarCount, replays);
  }
  uint64_t startCopy(int64_t source, int64_t target, int64_t bytes) override {
    return cpu->startCopy(source, target, bytes);
  }

private:
  int64_t arenaBytes;
  std::unique_ptr<Device> cpu;
};

} // namespace

std::unique_ptr<Device> createDevice(const Program &program, Network &network,
                                     double /*timeoutSeconds*/) {
  return std::make_unique<GuardedDevice>(
      program.stages[network.place().stage].arenaBytes);
}

} // namespace epl::runtime
