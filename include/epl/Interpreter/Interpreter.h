// The reference interpreter. It shares no code with the operations'
// decompositions or with code generation, so that it can judge both.

#ifndef EPL_INTERPRETER_INTERPRETER_H
#define EPL_INTERPRETER_INTERPRETER_H

#include "epl/Dialect/EPL/Ops.h"
#include "epl/Interpreter/Tensor.h"

#include <map>
#include <string>

namespace epl::interpreter {

using NamedTensors = std::map<std::string, Tensor, std::less<>>;

/// What only the runtime knows.
struct RunValues {
  uint64_t seed = 0;
  /// From 1 in training; 0 in evaluation.
  int64_t step = 0;
  int64_t validRows = 0;
};

/// Everything has the shape that it has for the whole batch.
struct StepResult {
  NamedTensors outputs;
  NamedTensors gradients;
  /// The parameters that the step wrote.
  NamedTensors written;
};

/// The type of an input's column for the whole batch, over all devices.
mlir::RankedTensorType getGlobalType(InputOp input);
/// The type of a whole parameter, however devices divide it.
mlir::RankedTensorType getGlobalType(ParameterOp parameter);

/// Runs the function of that purpose once; in the local form, on all devices of
/// all stages. `state` holds the parameters and `batch` the inputs, in their
/// global types. Reports an error at the operation if an index is out of range,
/// if devices disagree on a value that they should all hold, or if sends and
/// receives do not match.
mlir::FailureOr<StepResult> runFunction(ModelOp model, Purpose purpose,
                                        const NamedTensors &state,
                                        const NamedTensors &batch,
                                        const RunValues &values);

} // namespace epl::interpreter

#endif // EPL_INTERPRETER_INTERPRETER_H
