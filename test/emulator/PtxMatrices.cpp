// The PTX instructions that feed and run the tensor cores, with the layouts of
// the PTX manual. There, a lane's group is lane / 4, and its place lane % 4.

#include "PtxOpcode.h"

namespace emulator::ptx {
namespace {

constexpr size_t rowBytes = 16;

/// Until it is waited for, the target holds nothing of use.
void startCopy(Thread &thread, const Instruction &i) {
  if (get<uint32_t>(thread, i.operands[2]) != rowBytes || i.offset != 0)
    throw Violation("only plain copies of 16 bytes are emulated");
  std::byte *target = thread.access(thread.registers[i.operands[0]], rowBytes,
                                    Space::Shared, /*writes=*/true);
  std::memset(target, 0xff, rowBytes);
  thread.copies.emplace_back(target,
                             thread.access(thread.registers[i.operands[1]],
                                           rowBytes, Space::Global, false));
}

void awaitCopies(Thread &thread, const Instruction &) {
  for (auto [target, source] : thread.copies)
    std::memcpy(target, source, rowBytes);
  thread.copies.clear();
}

/// Lanes 8m to 8m + 7 name the rows of matrix m. Each lane gets, of each
/// matrix, two neighbours in the row of its group; or, transposed, in that
/// column.
void loadMatrices(std::span<Thread> lanes, const Instruction &i) {
  std::array<std::array<uint16_t, 8>, warpSize> rows{};
  for (size_t lane = 0; lane < warpSize; ++lane)
    std::memcpy(
        &rows[lane],
        lanes[lane].access(lanes[lane].registers[i.operands[4]] + i.offset,
                           rowBytes, Space::Shared, /*writes=*/false),
        rowBytes);
  for (size_t lane = 0; lane < warpSize; ++lane) {
    for (size_t matrix = 0; matrix < 4; ++matrix) {
      auto element = [&](size_t along) -> uint32_t {
        return i.modes[0] != 0 ? rows[8 * matrix + along][lane / 4]
                               : rows[8 * matrix + lane / 4][along];
      };
      put(lanes[lane], i.operands[matrix],
          element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16);
    }
  }
}

/// D = A B + C, for A of 16 by 16 and B of 16 by 8. The operands are four
/// registers of D, four of A, two of B and four of C.
void multiplyMatrices(std::span<Thread> lanes, const Instruction &i) {
  std::array<std::array<float, 16>, 16> a{};
  std::array<std::array<float, 16>, 8> bByColumns{};
  for (size_t lane = 0; lane < warpSize; ++lane) {
    size_t group = lane / 4, place = lane % 4;
    auto element = [&](size_t first, size_t n) {
      return decode(static_cast<Format>(i.modes[0]),
                    get<uint32_t>(lanes[lane], i.operands[first + n / 2]) >>
                            16 * (n % 2) &
                        0xffff);
    };
    for (size_t n = 0; n < 8; ++n)
      a[n < 2 || (n >= 4 && n < 6) ? group : group + 8]
       [place * 2 + n % 2 + (n >= 4 ? 8 : 0)] = element(4, n);
    for (size_t n = 0; n < 4; ++n)
      bByColumns[group][place * 2 + n % 2 + (n >= 2 ? 8 : 0)] = element(8, n);
  }
  for (size_t lane = 0; lane < warpSize; ++lane) {
    for (size_t n = 0; n < 4; ++n) {
      size_t row = lane / 4 + (n >= 2 ? 8 : 0), column = lane % 4 * 2 + n % 2;
      auto sum = get<float>(lanes[lane], i.operands[10 + n]);
      for (size_t k = 0; k < 16; ++k)
        sum += a[row][k] * bByColumns[column][k];
      put(lanes[lane], i.operands[n], sum);
    }
  }
}

bool takeAll(Opcode &opcode, std::initializer_list<std::string> modifiers) {
  if (opcode.modifiers != std::vector(modifiers))
    return false;
  opcode.modifiers.clear();
  return true;
}

} // namespace

Handler matrixHandler(Instruction &instruction, Opcode &opcode) {
  if (takeAll(opcode, {"async", "cg", "shared", "global"}))
    return instruction.count == 3 ? startCopy : nullptr;
  if (takeAll(opcode, {"async", "wait_all"}))
    return awaitCopies;
  instruction.modes[0] = opcode.take("trans") ? 1 : 0;
  if (takeAll(opcode, {"sync", "aligned", "m8n8", "x4", "shared"})) {
    instruction.together = loadMatrices;
  } else if (takeAll(opcode, {"sync", "aligned", "m16n8k16", "row", "col"}) &&
             instruction.count == 14) {
    instruction.modes[0] = static_cast<uint8_t>(opcode.types.at(1).format());
    instruction.together = multiplyMatrices;
  } else {
    return nullptr;
  }
  return [](Thread &thread, const Instruction &) {
    thread.state = Thread::State::AtWarpStep;
  };
}

} // namespace emulator::ptx
