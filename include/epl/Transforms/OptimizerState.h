// What optimizers keep from step to step, before differentiation declares it.

#ifndef EPL_TRANSFORMS_OPTIMIZERSTATE_H
#define EPL_TRANSFORMS_OPTIMIZERSTATE_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl {

/// The tensors that a built-in rule keeps for each weight, in the weight's
/// shape and under PyTorch's names.
llvm::SmallVector<llvm::StringRef> stateNamesOf(OptimizerOp optimizer);

/// The bytes of those, and of the state that a custom update declares, for a
/// model in source form.
int64_t optimizerStateBytes(ModelOp source);

} // namespace epl

#endif // EPL_TRANSFORMS_OPTIMIZERSTATE_H
