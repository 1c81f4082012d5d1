// The PTX instructions that move data, branch, or join threads.

#include "PtxOpcode.h"

#include <algorithm>

namespace emulator::ptx {

Opcode::Opcode(const std::string &text) {
  std::istringstream words(text);
  std::getline(words, name, '.');
  for (std::string word; std::getline(words, word, '.');) {
    bool isBrain = word.starts_with("bf16");
    if (word == "pred")
      types.push_back({'p', 1});
    else if (isBrain || (std::strchr("bfsu", word[0]) != nullptr &&
                         std::isdigit(word[1]) != 0))
      types.push_back(
          {isBrain ? 'h' : (word[0] == 'b' ? 'u' : word[0]),
           static_cast<uint8_t>(std::stoi(word.substr(isBrain ? 2 : 1))),
           word.ends_with("x2")});
    else
      modifiers.push_back(word);
  }
}

uint8_t Opcode::takeOneOf(std::initializer_list<std::string_view> choices) {
  uint8_t place = 0;
  for (std::string_view choice : choices)
    if (++place; take(choice))
      return place;
  return 0;
}

namespace {

Space takeSpace(Opcode &opcode) {
  uint8_t place =
      opcode.takeOneOf({"global", "shared", "local", "param", "const"});
  return place == 0 ? Space::Any : static_cast<Space>(place - 1);
}

/// The address is the last operand of a load, and the first of a store.
template <typename T, bool writes>
void transfer(Thread &thread, const Instruction &i) {
  size_t count = i.count - 1;
  uint64_t address = thread.registers[i.operands[writes ? 0 : count]];
  auto *memory = reinterpret_cast<T *>(
      thread.access(address + i.offset, count * sizeof(T),
                    static_cast<Space>(i.modes[0]), writes));
  for (size_t k = 0; k < count; ++k) {
    if constexpr (writes)
      memory[k] = get<T>(thread, i.operands[k + 1]);
    else
      put(thread, i.operands[k], memory[k]);
  }
}

template <bool writes>
Handler transferHandler(Instruction &instruction, Opcode &opcode) {
  instruction.modes[0] = static_cast<uint8_t>(takeSpace(opcode));
  opcode.takeOneOf({"v2", "v4"});
  opcode.take("nc");
  Type type = opcode.types.at(0);
  bool isSigned = type.kind == 's';
  switch (type.bits) {
  case 8:
    return isSigned ? transfer<int8_t, writes> : transfer<uint8_t, writes>;
  case 16:
    return isSigned ? transfer<int16_t, writes> : transfer<uint16_t, writes>;
  case 32:
    return isSigned ? transfer<int32_t, writes> : transfer<uint32_t, writes>;
  default:
    return transfer<uint64_t, writes>;
  }
}

void compareAndSwap(Thread &thread, const Instruction &i) {
  auto &word = *reinterpret_cast<uint32_t *>(
      thread.access(thread.registers[i.operands[1]] + i.offset, 4,
                    static_cast<Space>(i.modes[0]), /*writes=*/true));
  uint32_t old = word;
  if (old == get<uint32_t>(thread, i.operands[2]))
    word = get<uint32_t>(thread, i.operands[3]);
  put(thread, i.operands[0], old);
}

void move(Thread &thread, const Instruction &i) {
  thread.registers[i.operands[0]] = thread.registers[i.operands[1]] + i.offset;
}

/// `modes[0]` is the width of each part.
void pack(Thread &thread, const Instruction &i) {
  uint64_t whole = 0;
  for (size_t k = i.count - 1; k > 0; --k)
    whole = whole << i.modes[0] |
            extend(thread.registers[i.operands[k]], i.modes[0], false);
  thread.registers[i.operands[0]] = whole;
}

void unpack(Thread &thread, const Instruction &i) {
  uint64_t whole = thread.registers[i.operands[i.count - 1]];
  for (size_t k = 0; k + 1 < i.count; ++k)
    thread.registers[i.operands[k]] = whole >> k * i.modes[0];
}

/// The operands are the result, perhaps a predicate, and then the value, the
/// lane, the clamp and the members.
void shuffleButterfly(std::span<Thread> lanes, const Instruction &i) {
  const uint32_t *inputs = &i.operands[i.count - 4];
  std::array<uint32_t, warpSize> values{};
  for (size_t lane = 0; lane < warpSize; ++lane) {
    const Thread &thread = lanes[lane];
    if (get<uint32_t>(thread, inputs[2]) != warpSize - 1 ||
        get<uint32_t>(thread, inputs[3]) != UINT32_MAX)
      throw Violation("only shuffles of whole warps are emulated");
    size_t other = lane ^ (get<uint32_t>(thread, inputs[1]) % warpSize);
    values[lane] = get<uint32_t>(lanes[other], inputs[0]);
  }
  for (size_t lane = 0; lane < warpSize; ++lane) {
    put(lanes[lane], i.operands[0], values[lane]);
    if (i.count == 6)
      put(lanes[lane], i.operands[1], true);
  }
}

template <Thread::State state>
void stop(Thread &thread, const Instruction &) {
  thread.state = state;
}

Handler handlerOf(Instruction &instruction, Opcode &opcode,
                  const Statement &statement) {
  const std::string &name = opcode.name;
  if (name == "ld")
    return transferHandler<false>(instruction, opcode);
  if (name == "st")
    return transferHandler<true>(instruction, opcode);
  if (name == "cvta") {
    opcode.take("to");
    takeSpace(opcode);
    return move;
  }
  if (name == "mov" && instruction.count == 2)
    return move;
  if (name == "mov") {
    instruction.modes[0] = opcode.types.at(0).bits / (instruction.count - 1);
    return statement.startsWithList ? unpack : pack;
  }
  if (name == "atom" && opcode.take("cas") && opcode.types.at(0).bits == 32) {
    instruction.modes[0] = static_cast<uint8_t>(takeSpace(opcode));
    opcode.take("relaxed");
    opcode.takeOneOf({"gpu", "sys"});
    return compareAndSwap;
  }
  if (name == "bra") {
    opcode.take("uni");
    return
        [](Thread &thread, const Instruction &i) { thread.next += i.offset; };
  }
  if (name == "ret")
    return stop<Thread::State::Done>;
  if (name == "bar" && opcode.take("sync") && instruction.count == 1)
    return stop<Thread::State::AtBarrier>;
  if (name == "shfl" && opcode.take("sync") && opcode.take("bfly")) {
    instruction.together = shuffleButterfly;
    return stop<Thread::State::AtWarpStep>;
  }
  if (name == "cp" || name == "ldmatrix" || name == "mma")
    return matrixHandler(instruction, opcode);
  return opcode.types.empty() ? nullptr
                              : arithmeticHandler(instruction, opcode);
}

} // namespace

void chooseHandler(Instruction &instruction, const Statement &statement) {
  Opcode opcode(statement.opcode);
  instruction.run = handlerOf(instruction, opcode, statement);
  require(instruction.run != nullptr && opcode.modifiers.empty(),
          "the instruction ", statement.opcode, " is not emulated");
}

} // namespace emulator::ptx
