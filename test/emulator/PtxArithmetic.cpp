// The PTX instructions that compute. Approximate ones are computed exactly.

#include "PtxOpcode.h"

#include <algorithm>
#include <cmath>

namespace emulator::ptx {
namespace {

template <typename T, typename Function>
void apply(Thread &thread, const Instruction &i) {
  auto at = [&](size_t k) { return get<T>(thread, i.operands[k]); };
  if constexpr (std::is_invocable_v<Function, T>)
    put(thread, i.operands[0], Function()(at(1)));
  else if constexpr (std::is_invocable_v<Function, T, T>)
    put(thread, i.operands[0], Function()(at(1), at(2)));
  else
    put(thread, i.operands[0], Function()(at(1), at(2), at(3)));
}

template <typename Function>
Handler onFloats(Type type, Function) {
  return type.bits == 32 ? apply<float, Function> : apply<double, Function>;
}

template <typename Function>
Handler onIntegers(Type type, Function) {
  bool isSigned = type.kind == 's';
  if (type.bits == 16)
    return isSigned ? apply<int16_t, Function> : apply<uint16_t, Function>;
  if (type.bits == 32)
    return isSigned ? apply<int32_t, Function> : apply<uint32_t, Function>;
  return isSigned ? apply<int64_t, Function> : apply<uint64_t, Function>;
}

//===----------------------------------------------------------------------===//
// Floats
//===----------------------------------------------------------------------===//

enum Rounding : uint8_t { Unnamed, Nearest, ToZero, Down, Up };

float rounded(long double exact, uint8_t rounding) {
  auto near = static_cast<float>(exact);
  if (rounding == ToZero)
    rounding = exact < 0 ? Up : Down;
  if (rounding == Down && near > exact)
    return std::nextafter(near, -INFINITY);
  return rounding == Up && near < exact ? std::nextafter(near, INFINITY) : near;
}

/// f32 in a directed rounding, `modes[0]`. `modes[1]` is 1 for a sum.
void directed(Thread &thread, const Instruction &i) {
  auto at = [&](size_t k) -> long double {
    return get<float>(thread, i.operands[k]);
  };
  long double exact = i.modes[1] != 0 ? at(1) + at(2) : at(1) * at(2);
  put(thread, i.operands[0],
      rounded(i.count == 4 ? exact + at(3) : exact, i.modes[0]));
}

/// `modes[0]` has a bit for each of less, equal, greater and unordered.
template <typename T>
void compareFloats(Thread &thread, const Instruction &i) {
  T a = get<T>(thread, i.operands[1]), b = get<T>(thread, i.operands[2]);
  int outcome = a < b ? 1 : (a == b ? 2 : (a > b ? 4 : 8));
  put(thread, i.operands[0], (i.modes[0] & outcome) != 0);
}

Handler floatHandler(Instruction &instruction, Opcode &opcode, Type type) {
  const std::string &name = opcode.name;
  bool flushes = opcode.take("ftz");
  opcode.takeOneOf({"approx", "full"});
  if (uint8_t rounding = opcode.takeOneOf({"rn", "rz", "rm", "rp"});
      rounding > Nearest) {
    instruction.modes = {rounding, name == "add"};
    bool isKnown = name == "add" || name == "mul" || name == "fma";
    return isKnown && type.bits == 32 ? directed : nullptr;
  }
  if (name == "setp") {
    // In the order of their masks, from 1.
    instruction.modes[0] =
        opcode.takeOneOf({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan",
                          "ltu", "equ", "leu", "gtu", "neu", "geu"});
    return type.bits == 32 ? compareFloats<float> : compareFloats<double>;
  }
  if (name == "max" && opcode.take("NaN"))
    return onFloats(type,
                    [](auto a, auto b) { return a > b || a != a ? a : b; });
  if (name == "min" && opcode.take("NaN"))
    return onFloats(type,
                    [](auto a, auto b) { return a < b || a != a ? a : b; });
  if (name == "ex2" && flushes)
    return onFloats(type, [](auto a) { return a < -126 ? 0 : std::exp2(a); });
  // clang-format off
  const std::map<std::string, Handler> handlers{
      {"add", onFloats(type, [](auto a, auto b) { return a + b; })},
      {"sub", onFloats(type, [](auto a, auto b) { return a - b; })},
      {"neg", onFloats(type, [](auto a) { return -a; })},
      {"mul", onFloats(type, [](auto a, auto b) { return a * b; })},
      {"div", onFloats(type, [](auto a, auto b) { return a / b; })},
      {"fma", onFloats(type, [](auto a, auto b, auto c) { return std::fma(a, b, c); })},
      {"max", onFloats(type, [](auto a, auto b) { return std::fmax(a, b); })},
      {"min", onFloats(type, [](auto a, auto b) { return std::fmin(a, b); })},
      {"copysign", onFloats(type, [](auto a, auto b) { return std::copysign(b, a); })},
      {"abs", onFloats(type, [](auto a) { return std::fabs(a); })},
      {"rcp", onFloats(type, [](auto a) { return 1 / a; })},
      {"sqrt", onFloats(type, [](auto a) { return std::sqrt(a); })},
      {"rsqrt", onFloats(type, [](auto a) { return 1 / std::sqrt(a); })},
      {"tanh", onFloats(type, [](auto a) { return std::tanh(a); })},
      {"sin", onFloats(type, [](auto a) { return std::sin(a); })},
      {"cos", onFloats(type, [](auto a) { return std::cos(a); })},
      {"ex2", onFloats(type, [](auto a) { return std::exp2(a); })},
      {"lg2", onFloats(type, [](auto a) { return std::log2(a); })}};
  // clang-format on
  return handlers.contains(name) ? handlers.at(name) : nullptr;
}

/// Runs `widened` on each 16-bit float of the operands. `modes[3]` is their
/// format, `modes[4]` how many a register has, and `modes[5]` 1 for a
/// comparison, which has a predicate for each.
void onLowPrecisionFloats(Thread &thread, const Instruction &i) {
  auto format = static_cast<Format>(i.modes[3]);
  size_t halves = i.modes[4], results = i.modes[5] != 0 ? halves : 1;
  Instruction plain = i;
  plain.operands = {0, 1, 2, 3};
  std::array<uint64_t, 4> registers{};
  Thread alone{registers.data()};
  uint64_t packed = 0;
  for (size_t half = 0; half < halves; ++half) {
    for (size_t k = results; k < i.count; ++k)
      put(alone, k - results + 1,
          decode(format,
                 thread.registers[i.operands[k]] >> 16 * half & 0xffff));
    i.widened(alone, plain);
    if (i.modes[5] != 0)
      thread.registers[i.operands[half]] = registers[0];
    else
      packed |= encode(format, get<float>(alone, 0)) << 16 * half;
  }
  if (i.modes[5] == 0)
    thread.registers[i.operands[0]] = packed;
}

//===----------------------------------------------------------------------===//
// Conversions
//===----------------------------------------------------------------------===//

/// `modes` has the kind and bits of the result, then of the source, then the
/// rounding, and then flags.
enum ConversionFlag : uint8_t { ToWhole = 1, Saturates = 2 };

void convertInteger(Thread &thread, const Instruction &i) {
  uint64_t value =
      extend(thread.registers[i.operands[1]], i.modes[3], i.modes[2] == 's');
  put(thread, i.operands[0], extend(value, i.modes[1], i.modes[0] == 's'));
}

long double toWhole(long double value, uint8_t rounding) {
  if (rounding == Nearest)
    return std::nearbyint(value);
  if (rounding == ToZero)
    return std::trunc(value);
  return rounding == Down ? std::floor(value) : std::ceil(value);
}

void convert(Thread &thread, const Instruction &i) {
  Type to{static_cast<char>(i.modes[0]), i.modes[1]};
  Type from{static_cast<char>(i.modes[2]), i.modes[3]};
  uint64_t bits =
      extend(thread.registers[i.operands[1]], from.bits, from.kind == 's');
  long double value = 0;
  if (from.isFloat())
    value = from.bits == 64 ? std::bit_cast<double>(bits)
                            : decode(from.format(), bits);
  else if (from.kind == 's')
    value = static_cast<int64_t>(bits);
  else
    value = bits;
  if ((i.modes[5] & ToWhole) != 0)
    value = toWhole(value, i.modes[4]);
  if ((i.modes[5] & Saturates) != 0 && to.isFloat())
    value = value > 0 ? std::min(value, 1.0L) : 0;

  if (to.isFloat() && to.bits == 64)
    return put(thread, i.operands[0], static_cast<double>(value));
  if (to.isFloat())
    return put(thread, i.operands[0],
               encode(to.format(), rounded(value, i.modes[4])));
  long double limit = std::ldexp(1.0L, to.bits - (to.kind == 's' ? 1 : 0));
  value = value != value
              ? 0
              : std::clamp(value, to.kind == 's' ? -limit : 0, limit - 1);
  put(thread, i.operands[0],
      value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value));
}

void convertPair(Thread &thread, const Instruction &i) {
  Format format = Type{static_cast<char>(i.modes[0]), 16}.format();
  put(thread, i.operands[0],
      encode(format, get<float>(thread, i.operands[1])) << 16 |
          encode(format, get<float>(thread, i.operands[2])));
}

Handler conversionHandler(Instruction &instruction, Opcode &opcode) {
  Type to = opcode.types.at(0), from = opcode.types.at(1);
  uint8_t whole = opcode.takeOneOf({"rni", "rzi", "rmi", "rpi"});
  uint8_t rounding = opcode.takeOneOf({"rn", "rz", "rm", "rp"});
  bool saturates = opcode.take("sat");
  opcode.take("ftz");
  instruction.modes = {static_cast<uint8_t>(to.kind),
                       to.bits,
                       static_cast<uint8_t>(from.kind),
                       from.bits,
                       std::max(whole, rounding),
                       static_cast<uint8_t>((whole != 0 ? ToWhole : 0) |
                                            (saturates ? Saturates : 0))};
  if (to.isFloat() && to.bits == 16 && rounding > Nearest)
    return nullptr;
  if (to.isPair)
    return convertPair;
  return to.isFloat() || from.isFloat() || saturates ? convert : convertInteger;
}

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

template <typename T>
using Wide = std::conditional_t<std::is_signed_v<T>, __int128, __uint128_t>;

template <typename T>
auto highHalf(T a, T b) {
  return static_cast<T>(Wide<T>{a} * b >> 8 * sizeof(T));
}

/// The addend is as wide as the result. `modes` has the factors' bits and sign.
void multiplyWide(Thread &thread, const Instruction &i) {
  auto at = [&](size_t k) {
    return extend(thread.registers[i.operands[k]], i.modes[0], i.modes[1] != 0);
  };
  put(thread, i.operands[0],
      at(1) * at(2) + (i.count == 4 ? thread.registers[i.operands[3]] : 0));
}

/// The amount is a u32 for any type. `modes` has the value's bits and sign.
template <bool isLeft>
void shift(Thread &thread, const Instruction &i) {
  uint32_t amount = std::min(get<uint32_t>(thread, i.operands[2]), 64U);
  uint64_t value =
      extend(thread.registers[i.operands[1]], i.modes[0], i.modes[1] != 0);
  __int128 wide =
      i.modes[1] != 0 ? __int128{static_cast<int64_t>(value)} : __int128{value};
  put(thread, i.operands[0], isLeft ? wide << amount : wide >> amount);
}

void extractField(Thread &thread, const Instruction &i) {
  int start = get<uint8_t>(thread, i.operands[2]);
  int length =
      std::min<int>(get<uint8_t>(thread, i.operands[3]), i.modes[0] - start);
  if (length <= 0)
    throw Violation("an empty bit field is not emulated");
  put(thread, i.operands[0],
      extend(thread.registers[i.operands[1]] >> start, length,
             i.modes[1] != 0));
}

void insertField(Thread &thread, const Instruction &i) {
  int start = get<uint8_t>(thread, i.operands[3]);
  uint64_t mask = ((uint64_t{1} << get<uint8_t>(thread, i.operands[4])) - 1)
                  << start;
  put(thread, i.operands[0],
      (thread.registers[i.operands[1]] << start & mask) |
          (thread.registers[i.operands[2]] & ~mask));
}

constexpr auto permuteBytes = [](uint32_t a, uint32_t b, uint32_t choices) {
  uint64_t both = uint64_t{b} << 32 | a;
  uint32_t result = 0;
  for (int k = 0; k < 4; ++k, choices >>= 4) {
    uint32_t byte = both >> 8 * (choices & 7) & 0xff;
    result |= ((choices & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * k;
  }
  return result;
};

/// `modes` is 1 for the left, and then 1 to clamp.
void funnelShift(Thread &thread, const Instruction &i) {
  auto at = [&](size_t k) { return get<uint32_t>(thread, i.operands[k]); };
  uint64_t both = uint64_t{at(2)} << 32 | at(1);
  uint32_t amount = i.modes[1] == 1 ? std::min(at(3), 32U) : at(3) % 32;
  put(thread, i.operands[0],
      i.modes[0] == 1 ? both << amount >> 32 : both >> amount);
}

/// A sum of unsigned integers, or of half a product and one. `modes` has their
/// bits, 1 or 2 for the low or the high half, whether the carry comes in, and
/// whether it goes out.
void addWithCarry(Thread &thread, const Instruction &i) {
  int bits = i.modes[0];
  auto at = [&](size_t k) -> __uint128_t {
    return extend(thread.registers[i.operands[k]], bits, false);
  };
  __uint128_t sum = at(1);
  if (i.modes[1] != 0)
    sum = extend(sum * at(2) >> (i.modes[1] == 2 ? bits : 0), bits, false);
  sum += at(i.count - 1) + (i.modes[2] != 0 && thread.carry ? 1 : 0);
  if (i.modes[3] != 0)
    thread.carry = sum >> bits != 0;
  put(thread, i.operands[0], sum);
}

Handler integerHandler(Instruction &instruction, Opcode &opcode, Type type) {
  std::string name = opcode.name;
  instruction.modes = {type.bits, type.kind == 's'};
  bool takesCarry = name == "addc" || name == "madc";
  if (bool givesCarry = opcode.take("cc"); givesCarry || takesCarry) {
    instruction.modes = {type.bits, opcode.takeOneOf({"lo", "hi"}), takesCarry,
                         givesCarry};
    return type.kind == 'u' && name != "sub" ? addWithCarry : nullptr;
  }
  if (name == "shf") {
    instruction.modes = {opcode.takeOneOf({"l", "r"}),
                         opcode.takeOneOf({"clamp", "wrap"})};
    return funnelShift;
  }
  if (opcode.modifiers.size() == 1)
    name += "." + std::exchange(opcode.modifiers, {}).front();
  // A division by zero gives no defined value, and does not trap.
  // clang-format off
  const std::map<std::string, Handler> handlers{
      {"add", onIntegers(type, [](auto a, auto b) { return a + b; })},
      {"sub", onIntegers(type, [](auto a, auto b) { return a - b; })},
      {"neg", onIntegers(type, [](auto a) { return -a; })},
      {"mul.lo", onIntegers(type, [](auto a, auto b) { return a * b; })},
      {"mul.hi", onIntegers(type, [](auto a, auto b) { return highHalf(a, b); })},
      {"mad.lo", onIntegers(type, [](auto a, auto b, auto c) { return a * b + c; })},
      {"div", onIntegers(type, [](auto a, auto b) { return b == 0 ? -1 : Wide<decltype(a)>{a} / b; })},
      {"rem", onIntegers(type, [](auto a, auto b) { return b == 0 ? -1 : Wide<decltype(a)>{a} % b; })},
      {"max", onIntegers(type, [](auto a, auto b) { return std::max(a, b); })},
      {"min", onIntegers(type, [](auto a, auto b) { return std::min(a, b); })},
      {"abs", onIntegers(type, [](auto a) { return a > 0 ? a : -a; })},
      {"and", onIntegers(type, [](auto a, auto b) { return a & b; })},
      {"or", onIntegers(type, [](auto a, auto b) { return a | b; })},
      {"xor", onIntegers(type, [](auto a, auto b) { return a ^ b; })},
      {"not", onIntegers(type, [](auto a) { return ~a; })},
      {"clz", onIntegers(type, [](auto a) { return std::countl_zero(std::make_unsigned_t<decltype(a)>(a)); })},
      {"popc", onIntegers(type, [](auto a) { return std::popcount(std::make_unsigned_t<decltype(a)>(a)); })},
      {"brev", type.bits == 32 ? onIntegers(type, [](auto a) { return __builtin_bitreverse32(a); }) : nullptr},
      {"setp.eq", onIntegers(type, [](auto a, auto b) { return a == b; })},
      {"setp.ne", onIntegers(type, [](auto a, auto b) { return a != b; })},
      {"setp.lt", onIntegers(type, [](auto a, auto b) { return a < b; })},
      {"setp.le", onIntegers(type, [](auto a, auto b) { return a <= b; })},
      {"setp.gt", onIntegers(type, [](auto a, auto b) { return a > b; })},
      {"setp.ge", onIntegers(type, [](auto a, auto b) { return a >= b; })},
      {"mul.wide", multiplyWide}, {"mad.wide", multiplyWide},
      {"shl", shift<true>}, {"shr", shift<false>},
      {"bfe", extractField}, {"bfi", insertField},
      {"prmt", apply<uint32_t, decltype(permuteBytes)>}};
  // clang-format on
  return handlers.contains(name) ? handlers.at(name) : nullptr;
}

Handler predicateHandler(const std::string &name) {
  if (name == "and")
    return apply<bool, std::logical_and<bool>>;
  if (name == "or")
    return apply<bool, std::logical_or<bool>>;
  if (name == "xor")
    return apply<bool, std::not_equal_to<bool>>;
  return name == "not" ? apply<bool, std::logical_not<bool>> : nullptr;
}

Handler plainHandler(Instruction &instruction, Opcode &opcode, Type type) {
  return type.isFloat() ? floatHandler(instruction, opcode, type)
                        : integerHandler(instruction, opcode, type);
}

} // namespace

Handler arithmeticHandler(Instruction &instruction, Opcode &opcode) {
  Type type = opcode.types.front();
  if (opcode.name == "cvt")
    return conversionHandler(instruction, opcode);
  if (opcode.name == "selp")
    return [](Thread &thread, const Instruction &i) {
      thread.registers[i.operands[0]] =
          thread
              .registers[i.operands[get<bool>(thread, i.operands[3]) ? 1 : 2]];
    };
  if (type.kind == 'p')
    return predicateHandler(opcode.name);
  if (!type.isFloat() || type.bits > 16)
    return plainHandler(instruction, opcode, type);
  instruction.widened = plainHandler(instruction, opcode, {'f', 32});
  instruction.modes[3] = static_cast<uint8_t>(type.format());
  instruction.modes[4] = type.isPair ? 2 : 1;
  instruction.modes[5] = opcode.name == "setp" ? 1 : 0;
  return instruction.widened != nullptr ? onLowPrecisionFloats : nullptr;
}

} // namespace emulator::ptx
