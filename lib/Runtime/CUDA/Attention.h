// What attention's three algorithms share. The compiler has chosen one for
// each call; docs/attention.md has the contract.

#ifndef EPL_RUNTIME_CUDA_ATTENTION_H
#define EPL_RUNTIME_CUDA_ATTENTION_H

#include "CUDA/AttentionArguments.h"
#include "CUDA/LibraryCalls.h"
#include "epl/Runtime/AttentionOptions.h"

namespace epl::runtime::cuda {

inline constexpr size_t batchDim = 0, headDim = 1, rowDim = 2, columnDim = 3;

/// A call of attention or of its gradient, by the names of its operands.
struct AttentionCall {
  AttentionCall(Call &call, bool isGrad);

  Call &call;
  bool isGrad;
  const Operand &q, &k, &v, &out, &lse;
  /// For the gradient only.
  Operand outGrad{}, qGrad{}, kGrad{}, vGrad{};
  AttentionOptions options;
  /// How many of the query's heads share one of the key's.
  int32_t group;
  ScoreRule rule{};
};

Rows rowsOf(const Operand &operand);

void addCudnnAttention(const AttentionCall &attention);
void addUnfusedAttention(const AttentionCall &attention);

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_ATTENTION_H
