// Runs a grid. Each warp gets as far ahead of the next as barriers let it, and
// each thread as far ahead as shuffles do, so that a missing barrier shows.

#include "Ptx.h"

#include <algorithm>

namespace emulator::ptx {

std::byte *Thread::access(uint64_t address, size_t bytes, Space space,
                          bool writes) {
  if (address % bytes != 0) [[unlikely]]
    throw Violation(concat("a misaligned access of ", bytes, " bytes"));
  uint64_t window = address / windowBytes, offset = address % windowBytes;
  if (window == 0 || window >= spaceCount) {
    if (space != Space::Global && space != Space::Any) [[unlikely]]
      throw Violation("an access outside its state space");
    if (address - lastUsed.address >= lastUsed.bytes ||
        address - lastUsed.address + bytes > lastUsed.bytes) {
      machine().contentsOf(address, bytes);
      lastUsed = *machine().find(address);
    }
    return lastUsed.contents + (address - lastUsed.address);
  }
  auto actual = static_cast<Space>(window);
  bool isGlobalVariable = actual == Space::Constant && space == Space::Global;
  if ((space != actual && space != Space::Any && !isGlobalVariable) ||
      (writes && actual >= Space::Param) ||
      offset + bytes > spaces[window].size()) [[unlikely]]
    throw Violation("an access outside its state space");
  return &spaces[window][offset];
}

namespace {

using State = Thread::State;

size_t inOrder(size_t index, size_t count) {
  return settings().reversed ? count - 1 - index : index;
}

void runAlone(Thread &thread) {
  while (thread.state == State::Running) {
    const Instruction &instruction = *thread.next++;
    if ((thread.registers[instruction.guard] != 0) !=
        instruction.guardIsNegated)
      instruction.run(thread, instruction);
  }
}

bool standTogether(std::span<const Thread> threads) {
  return std::ranges::all_of(threads, [&](const Thread &thread) {
    return thread.state == threads.front().state &&
           (thread.state == State::Done || thread.next == threads.front().next);
  });
}

void runWarp(std::span<Thread> lanes) {
  while (true) {
    for (size_t lane = 0; lane < lanes.size(); ++lane)
      runAlone(lanes[inOrder(lane, lanes.size())]);
    if (!standTogether(lanes))
      throw Violation("a warp diverges at a shuffle or a barrier");
    if (lanes.front().state != State::AtWarpStep)
      return;
    require(lanes.size() == warpSize, "a part of a warp reaches a shuffle");
    const Instruction &instruction = lanes.front().next[-1];
    instruction.together(lanes, instruction);
    for (Thread &lane : lanes)
      lane.state = State::Running;
  }
}

void runBlock(std::span<Thread> threads) {
  size_t warps = (threads.size() + warpSize - 1) / warpSize;
  do {
    for (Thread &thread : threads)
      thread.state = State::Running;
    for (size_t warp = 0; warp < warps; ++warp) {
      std::span rest = threads.subspan(inOrder(warp, warps) * warpSize);
      runWarp(rest.first(std::min<size_t>(rest.size(), warpSize)));
    }
    if (!standTogether(threads))
      throw Violation("a block diverges at a barrier");
  } while (threads.front().state == State::AtBarrier);
}

} // namespace

void run(const Kernel &kernel, unsigned blocks, unsigned threadCount,
         std::vector<std::byte> parameters) {
  constexpr auto shared = static_cast<size_t>(Space::Shared);
  constexpr auto local = static_cast<size_t>(Space::Local);
  std::array<std::vector<std::byte>, spaceCount> spaces = kernel.spaces;
  spaces[static_cast<size_t>(Space::Param)] = std::move(parameters);
  std::vector<std::vector<std::byte>> locals(threadCount, spaces[local]);
  static std::vector<uint64_t> registers;
  registers.resize(
      std::max(registers.size(), size_t{threadCount} * kernel.registerCount));

  std::vector<Thread> threads(threadCount);
  for (size_t id = 0; id < threadCount; ++id) {
    Thread &thread = threads[id];
    thread.registers = &registers[id * kernel.registerCount];
    thread.registers[AlwaysTrue] = 1;
    thread.registers[ThreadId] = id;
    for (auto [number, value] : kernel.constants)
      thread.registers[number] = value;
    std::ranges::copy(spaces, thread.spaces.begin());
    thread.spaces[local] = locals[id];
  }
  for (size_t block = 0; block < blocks; ++block) {
    std::ranges::copy(kernel.spaces[shared], spaces[shared].begin());
    for (Thread &thread : threads) {
      thread.registers[BlockId] = inOrder(block, blocks);
      thread.next = kernel.instructions.data();
    }
    try {
      runBlock(threads);
    } catch (const Violation &violation) {
      throw Violation(concat(kernel.name, ", block ", inOrder(block, blocks),
                             ": ", violation.what()));
    }
  }
}

} // namespace emulator::ptx
