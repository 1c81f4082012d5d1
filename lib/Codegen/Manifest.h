// A program as the runtime reads it: see docs/program-format.md.

#ifndef EPL_LIB_CODEGEN_MANIFEST_H
#define EPL_LIB_CODEGEN_MANIFEST_H

#include "epl/Dialect/Exec/Ops.h"
#include "llvm/Support/JSON.h"

namespace epl::codegen {

struct Manifest {
  llvm::json::Object json;
  std::string constants;
  /// The kernels' names, in the order of their numbers.
  std::vector<std::string> kernels;
};

/// The program's memory must be planned.
Manifest describe(exec::ProgramOp program);

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_MANIFEST_H
