// Keeps state that is not finite out of checkpoints and saved weights.

#include "Weights/FiniteCheck.h"

#include "Support/Threads.h"

#include <algorithm>
#include <limits>

namespace epl::runtime {
namespace {

/// Compares the elements with infinity. Without its sign, a float's bits order
/// it like an integer, and those of a NaN lie above those of infinity.
template <typename Bits>
std::strong_ordering compareLargest(const StateTensor &tensor, Device &device,
                                    Bits infinity) {
  constexpr int64_t piece = 1 << 18;
  std::vector<Bits> buffer(std::min(piece, tensor.heldElements()));
  Bits largest = 0;
  for (int64_t done = 0; done < tensor.heldElements(); done += piece) {
    pulse();
    std::span elements =
        std::span(buffer).first(std::min(piece, tensor.heldElements() - done));
    device.read(tensor.offset + done * byteWidth(tensor.type),
                std::as_writable_bytes(elements));
    for (Bits bits : elements)
      largest =
          std::max<Bits>(largest, bits & std::numeric_limits<Bits>::max());
  }
  return largest <=> infinity;
}

} // namespace

FiniteCheck::FiniteCheck(const Stage &stage, Device &device)
    : stage(stage), device(device) {
  for (const StateTensor &tensor : stage.state)
    atStart.push_back(scan(tensor));
}

FiniteCheck::Worst FiniteCheck::scan(const StateTensor &tensor) const {
  auto order = std::strong_ordering::less;
  if (tensor.type == ElementType::F32)
    order = compareLargest<int32_t>(tensor, device, 0x7f800000);
  else if (tensor.type == ElementType::BF16)
    order = compareLargest<int16_t>(tensor, device, 0x7f80);
  else if (tensor.type == ElementType::F16)
    order = compareLargest<int16_t>(tensor, device, 0x7c00);
  if (std::is_lt(order))
    return Worst::Finite;
  return std::is_eq(order) ? Worst::Infinite : Worst::Nan;
}

const StateTensor *FiniteCheck::findSpoiled() const {
  for (size_t i = 0; i < atStart.size(); ++i)
    if (scan(stage.state[i]) > atStart[i])
      return &stage.state[i];
  return nullptr;
}

bool FiniteCheck::hasNanOrSpoiled() const {
  return std::ranges::count(atStart, Worst::Nan) > 0 ||
         findSpoiled() != nullptr;
}

} // namespace epl::runtime
