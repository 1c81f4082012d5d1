// The factory of each family of routines.

#ifndef EPL_LIB_RUNTIME_CPU_ROUTINES_H
#define EPL_LIB_RUNTIME_CPU_ROUTINES_H

#include "epl/Runtime/Routine.h"

namespace epl::runtime::cpu {

struct Call {
  const std::vector<View> &inputs;
  const std::vector<View> &outputs;
  const nlohmann::json &attributes;

  /// Throws unless the call has this many operands.
  void requireCounts(size_t inputCount, size_t outputCount) const;
};

std::unique_ptr<Routine> prepareMatmul(const Call &call);
std::unique_ptr<Routine> prepareConv(const Call &call);
std::unique_ptr<Routine> prepareConvInputGrad(const Call &call);
std::unique_ptr<Routine> prepareConvFilterGrad(const Call &call);
std::unique_ptr<Routine> preparePool(const Call &call);
std::unique_ptr<Routine> preparePoolGrad(const Call &call);
std::unique_ptr<Routine> prepareAttention(const Call &call);
std::unique_ptr<Routine> prepareAttentionGrad(const Call &call);

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_ROUTINES_H
