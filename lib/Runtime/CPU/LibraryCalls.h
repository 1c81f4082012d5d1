// The factory of each family of library calls.

#ifndef EPL_LIB_RUNTIME_CPU_LIBRARYCALLS_H
#define EPL_LIB_RUNTIME_CPU_LIBRARYCALLS_H

#include "epl/Runtime/LibraryCall.h"

namespace epl::runtime::cpu {

struct Call {
  const std::vector<View> &inputs;
  const std::vector<View> &outputs;
  const nlohmann::json &attributes;

  /// Throws unless the call has this many operands.
  void requireCounts(size_t inputCount, size_t outputCount) const;
};

std::unique_ptr<LibraryCall> prepareMatmul(const Call &call);
std::unique_ptr<LibraryCall> prepareGroupedMatmul(const Call &call);
std::unique_ptr<LibraryCall> prepareSort(const Call &call);
std::unique_ptr<LibraryCall> prepareConv(const Call &call);
std::unique_ptr<LibraryCall> prepareConvInputGrad(const Call &call);
std::unique_ptr<LibraryCall> prepareConvFilterGrad(const Call &call);
std::unique_ptr<LibraryCall> preparePool(const Call &call);
std::unique_ptr<LibraryCall> preparePoolGrad(const Call &call);
std::unique_ptr<LibraryCall> prepareAttention(const Call &call);
std::unique_ptr<LibraryCall> prepareAttentionGrad(const Call &call);

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_LIBRARYCALLS_H
