// Between a whole parameter and the parts that a stage's devices hold.

#ifndef EPL_LIB_INTERPRETER_PARAMETERS_H
#define EPL_LIB_INTERPRETER_PARAMETERS_H

#include "Devices.h"

namespace epl::interpreter {

/// Sets `part` to what `rank` holds. The excess of an uneven shard is NaN,
/// which spoils any result that depends on it.
void shardParameter(ParameterOp parameter, const Tensor &whole,
                    const Devices &devices, int64_t rank, Tensor &part);

/// The whole of a value that lies as the parameter does, without the excess.
/// With `isRun`, the replicas divide it too.
Tensor joinParameter(ParameterOp parameter, mlir::Value value, bool isRun,
                     Devices &devices, int64_t rank);

} // namespace epl::interpreter

#endif // EPL_LIB_INTERPRETER_PARAMETERS_H
