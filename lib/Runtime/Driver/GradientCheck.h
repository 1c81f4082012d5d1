// gradient_checkpoint.check_gradients: a step with recomputation against one
// without.

#ifndef EPL_LIB_RUNTIME_DRIVER_GRADIENTCHECK_H
#define EPL_LIB_RUNTIME_DRIVER_GRADIENTCHECK_H

#include "Driver/Session.h"

namespace epl::runtime {

class GradientCheck {
public:
  /// Runs the program's `check` function, on the weights as they are. All ranks
  /// must.
  GradientCheck(Session &session, const Task &task, const Batch &batch,
                int64_t step, std::span<const double> learningRates);

  /// Fails unless the step that `training` has just run had the same gradients.
  void compare(const Runner &training) const;

private:
  std::map<std::string, double> expected;
};

} // namespace epl::runtime

#endif // EPL_LIB_RUNTIME_DRIVER_GRADIENTCHECK_H
