// What the files of PTX instructions share.

#ifndef EPL_TEST_EMULATOR_PTXOPCODE_H
#define EPL_TEST_EMULATOR_PTXOPCODE_H

#include "Floats.h"
#include "Ptx.h"

namespace emulator::ptx {

struct Type {
  bool isFloat() const { return kind == 'f' || kind == 'h'; }
  /// For floats of up to 32 bits.
  Format format() const {
    return kind == 'h' ? Format::BF16
                       : (bits == 16 ? Format::F16 : Format::F32);
  }

  /// `s`, `u`, `f`, `p` for a predicate, or `h` for bf16. `b` is read as `u`.
  char kind = 0;
  uint8_t bits = 0;
  /// Two 16-bit floats in one register.
  bool isPair = false;
};

/// Such as `cvt.rn.f32.s32`. Whoever knows what a modifier means takes it, and
/// one that is left over is an error.
struct Opcode {
  explicit Opcode(const std::string &text);

  bool take(std::string_view modifier) {
    return std::erase(modifiers, modifier) > 0;
  }
  /// Its place in the list, from 1; or 0 for none.
  uint8_t takeOneOf(std::initializer_list<std::string_view> choices);

  std::string name;
  std::vector<Type> types;
  std::vector<std::string> modifiers;
};

/// Null unless the opcode computes a value from values.
Handler arithmeticHandler(Instruction &instruction, Opcode &opcode);

/// Null unless the opcode feeds or runs the tensor cores.
Handler matrixHandler(Instruction &instruction, Opcode &opcode);

/// A register holds its value in its low bits.
template <typename T>
T get(const Thread &thread, uint32_t number) {
  uint64_t bits = thread.registers[number];
  if constexpr (std::is_same_v<T, float>)
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<double>(bits);
  else
    return static_cast<T>(bits);
}

template <typename T>
void put(Thread &thread, uint32_t number, T value) {
  if constexpr (std::is_same_v<T, float>)
    thread.registers[number] = std::bit_cast<uint32_t>(value);
  else if constexpr (std::is_same_v<T, double>)
    thread.registers[number] = std::bit_cast<uint64_t>(value);
  else // NOLINTNEXTLINE(bugprone-signed-char-misuse): the sign is to extend.
    thread.registers[number] = static_cast<uint64_t>(value);
}

/// The low `bits` of a value, as a signed number or not.
inline uint64_t extend(uint64_t value, int bits, bool isSigned) {
  value <<= 64 - bits;
  return isSigned ? static_cast<int64_t>(value) >> (64 - bits)
                  : value >> (64 - bits);
}

} // namespace emulator::ptx

#endif // EPL_TEST_EMULATOR_PTXOPCODE_H
