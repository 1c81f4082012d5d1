// Runs the PTX that an executable carries, one thread at a time. An instruction
// that it does not know is an error.

#ifndef EPL_TEST_EMULATOR_PTX_H
#define EPL_TEST_EMULATOR_PTX_H

#include "Machine.h"

#include <array>
#include <span>

namespace emulator::ptx {

/// A space other than Global has a window of low addresses, which starts at its
/// number times `windowBytes`. So an address tells its space.
enum class Space : uint8_t { Global, Shared, Local, Param, Constant, Any };
inline constexpr uint64_t windowBytes = 1 << 24;
inline constexpr size_t spaceCount = 5;
inline constexpr unsigned warpSize = 32;

struct Variable {
  std::string name;
  Space space;
  size_t bytes;
  std::vector<std::byte> contents;
};

struct Statement {
  std::string label, guard, opcode;
  /// Without their brackets and braces: `[a+4]` gives `a+4`, and `{a, b}` both.
  std::vector<std::string> operands;
  /// Whether the first operand was in braces.
  bool startsWithList = false;
};

struct Entry {
  std::vector<Variable> parameters, variables;
  std::vector<Statement> statements;
  unsigned maxThreads = 1024;
};

struct Module {
  int arch = 0;
  std::vector<Variable> variables;
  std::map<std::string, Entry> entries;
};

Module parse(std::string_view text);

struct Thread;
struct Instruction;
using Handler = void (*)(Thread &, const Instruction &);

/// Numbers and addresses are registers too, which nothing writes.
enum SpecialRegister : uint32_t { AlwaysTrue, ThreadId, BlockId, FirstFree };

struct Instruction {
  Handler run = nullptr;
  uint32_t guard = AlwaysTrue;
  bool guardIsNegated = false;
  uint8_t count = 0;
  /// What the handler needs beside its operands.
  std::array<uint8_t, 6> modes{};
  std::array<uint32_t, 14> operands{};
  /// Of an address, or the target of a branch from the next instruction.
  int64_t offset = 0;
  /// For an instruction on 16-bit floats: the same on f32.
  Handler widened = nullptr;
  /// For an instruction that a whole warp runs together.
  void (*together)(std::span<Thread>, const Instruction &) = nullptr;
};

struct Kernel {
  /// The contents of the Param space.
  std::vector<std::byte> pack(void *const *arguments) const;

  std::string name;
  unsigned maxThreads = 0;
  std::vector<Instruction> instructions;
  uint32_t registerCount = FirstFree;
  std::vector<std::pair<uint32_t, uint64_t>> constants;
  /// Offsets and sizes.
  std::vector<std::pair<size_t, size_t>> parameters;
  /// By space, what it holds when a block starts.
  std::array<std::vector<std::byte>, spaceCount> spaces;
};

Kernel decodeKernel(const Module &code, const std::string &name);
/// Fills in all but the operands and the guard.
void chooseHandler(Instruction &instruction, const Statement &statement);

struct Thread {
  enum class State : uint8_t { Running, AtWarpStep, AtBarrier, Done };

  /// Checks the space, the bounds and the alignment.
  std::byte *access(uint64_t address, size_t bytes, Space space, bool writes);

  uint64_t *registers;
  const Instruction *next;
  State state;
  std::array<std::span<std::byte>, spaceCount> spaces;
  Allocation lastUsed;
  bool carry;
  /// The targets and sources of `cp.async`, which lands only when waited for.
  std::vector<std::pair<std::byte *, const std::byte *>> copies;
};

void run(const Kernel &kernel, unsigned blocks, unsigned threads,
         std::vector<std::byte> parameters);

} // namespace emulator::ptx

#endif // EPL_TEST_EMULATOR_PTX_H
