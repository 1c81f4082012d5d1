// The interpreter's tensors to and from safetensors files. Like the runtime
// that they build on, these functions throw std::runtime_error.

#ifndef EPL_TOOLS_EPL_INTERPRET_FILES_H
#define EPL_TOOLS_EPL_INTERPRET_FILES_H

#include "Safetensors/Safetensors.h"
#include "epl/Interpreter/Interpreter.h"

namespace epl::interpreter {

/// Each parameter, from the file if it is there, or else from its initialiser.
/// The file may be null.
NamedTensors loadState(ModelOp model, const runtime::SafetensorsReader *file,
                       uint64_t seed);

/// The function's inputs in whole batch `index`, counting from 0 in file order
/// and starting again after the last. The file may be null.
NamedTensors loadBatch(ModelOp model, Purpose purpose,
                       const runtime::SafetensorsReader *file, int64_t index);

/// Writes the tensors as F64, I64 or BOOL.
void saveTensors(const NamedTensors &tensors, const std::string &path);

} // namespace epl::interpreter

#endif // EPL_TOOLS_EPL_INTERPRET_FILES_H
