#include "Check/Trial.h"

#include "Support/Messages.h"
#include "epl/Runtime/BrainFloat.h"
#include "epl/Support/Random.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace epl::runtime::check {
namespace {

template <typename T>
void storeAs(T value, std::byte *target) {
  std::memcpy(target, &value, sizeof(value));
}

/// `value` must be 0 or a normal number that the format holds.
uint8_t encodeFp8(int fractionBits, float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  uint32_t bias = (1U << (6 - fractionBits)) - 1;
  uint32_t magnitude = (bits & 0x7FFFFFFFU) - ((127 - bias) << 23);
  return value == 0 ? 0
                    : (bits >> 24 & 0x80) | magnitude >> (23 - fractionBits);
}

void encode(ElementType type, double value, std::byte *target) {
  auto single = static_cast<float>(value);
  switch (type) {
  case ElementType::F32:
    return storeAs(single, target);
  case ElementType::F16:
    return storeAs(static_cast<_Float16>(single), target);
  case ElementType::BF16:
    return storeAs(BrainFloat(single), target);
  case ElementType::E4M3:
    return storeAs(encodeFp8(3, single), target);
  case ElementType::E5M2:
    return storeAs(encodeFp8(2, single), target);
  case ElementType::I64:
    return storeAs(static_cast<int64_t>(value), target);
  case ElementType::I32:
    return storeAs(static_cast<int32_t>(value), target);
  default:
    fail("there is no reference for operands of ", nameOf(type));
  }
}

double decode(ElementType type, const std::byte *source) {
  double value = 0;
  convertElements(type, source, ElementType::F64,
                  reinterpret_cast<std::byte *>(&value), 1);
  return value;
}

} // namespace

int64_t extentOf(const View &view) {
  int64_t extent = 1;
  for (size_t dim = 0; dim < view.shape.size(); ++dim)
    extent += (view.shape[dim] - 1) * view.strides[dim];
  return extent;
}

Operand::Operand(View view, int64_t number)
    : view(std::move(view)),
      rule([key = random::mix64(number + 1)](int64_t place) {
        return static_cast<int8_t>(random::bitsAt(key, place)) / 128.0;
      }) {}

int64_t Operand::placeOf(const Shape &index) const {
  int64_t place = 0;
  for (size_t dim = 0; dim < index.size(); ++dim)
    place += index[dim] * view.strides[dim];
  return place;
}

double Operand::atPlace(int64_t place) const {
  auto found = exceptions.find(place);
  return found != exceptions.end() ? found->second : rule(place);
}

void Operand::set(const Shape &index, double value) {
  std::array<std::byte, 8> bytes{};
  encode(view.type, value, bytes.data());
  exceptions[placeOf(index)] = decode(view.type, bytes.data());
}

void Operand::scale(double factor) {
  // Within these, f16 still holds every value.
  double power =
      std::exp2(std::clamp(std::round(std::log2(factor)), -7.0, 7.0));
  rule = [power, old = rule](int64_t place) { return power * old(place); };
}

void Operand::writeTo(Device &device) const {
  constexpr int64_t pieceLength = 1 << 20;
  int64_t extent = extentOf(view), width = byteWidth(view.type);
  std::vector<std::byte> piece(std::min(extent, pieceLength) * width);
  // Outside the threads, where it could not fail cleanly.
  encode(view.type, 0, piece.data());
  for (int64_t first = 0; first < extent; first += pieceLength) {
    int64_t count = std::min(pieceLength, extent - first);
#pragma omp parallel for if (count == pieceLength)
    for (int64_t i = 0; i < count; ++i)
      encode(view.type, atPlace(first + i), &piece[i * width]);
    device.write(view.offset + first * width,
                 std::span(piece).first(count * width));
  }
}

double Operand::readFrom(Device &device, const Shape &index) const {
  std::array<std::byte, 8> bytes{};
  int64_t width = byteWidth(view.type);
  device.read(view.offset + placeOf(index) * width,
              std::span(bytes).first(width));
  return decode(view.type, bytes.data());
}

// NOLINTNEXTLINE(bugprone-random-generator-seed): each run is to be the same.
Trial::Trial(const CallOp &op) : attributes(*op.attributes) {
  int64_t number = 0;
  for (const View &view : op.inputs)
    inputs.emplace_back(view, number++);
  for (const View &view : op.outputs)
    outputs.emplace_back(view, number++);
}

int64_t Trial::pick(int64_t size) {
  switch (random() % 8) {
  case 0:
    return 0;
  case 1:
    return size - 1;
  default:
    return static_cast<int64_t>(random() % size);
  }
}

void Trial::sample(size_t output,
                   const std::function<Sum(const Shape &)> &compute) {
  constexpr size_t count = 128;
  size_t first = samples.size();
  for (size_t i = 0; i < count; ++i) {
    Shape index = outputs.at(output).view.shape;
    for (int64_t &each : index)
      each = pick(each);
    samples.push_back({output, index});
  }
#pragma omp parallel for
  for (size_t i = first; i < first + count; ++i)
    samples[i].expected = compute(samples[i].index);
}

} // namespace epl::runtime::check
