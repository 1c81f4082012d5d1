// Keeps state that is not finite out of checkpoints and saved weights.

#ifndef EPL_RUNTIME_WEIGHTS_FINITECHECK_H
#define EPL_RUNTIME_WEIGHTS_FINITECHECK_H

#include "epl/Runtime/Device.h"

namespace epl::runtime {

class FiniteCheck {
public:
  /// Looks at the state that the run starts with: a mask of -inf, say, is the
  /// model's own and may be saved.
  FiniteCheck(const Stage &stage, Device &device);

  /// A tensor of this rank that has ceased to be finite, if any has.
  const StateTensor *findSpoiled() const;

  /// Also true for a NaN that was there from the start.
  bool hasNanOrSpoiled() const;

private:
  enum class Worst : uint8_t { Finite, Infinite, Nan };

  Worst scan(const StateTensor &tensor) const;

  const Stage &stage;
  Device &device;
  /// For each of the stage's tensors.
  std::vector<Worst> atStart;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_WEIGHTS_FINITECHECK_H
