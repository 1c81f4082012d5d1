// A program as the runtime reads it: see docs/program-format.md.

#ifndef EPL_LIB_CODEGEN_MANIFEST_H
#define EPL_LIB_CODEGEN_MANIFEST_H

#include "epl/Dialect/Exec/Ops.h"
#include "epl/Support/ManifestSchema.h"
#include "llvm/Support/JSON.h"

namespace epl::codegen {

struct Manifest {
  schema::Program program;
  /// The model's attributes that the runtime reads as they are. May be null.
  mlir::DictionaryAttr modelAttributes;
  std::string constants;
  /// The kernels' names, in the order of their numbers.
  std::vector<std::string> kernels;
};

/// The program's memory must be planned.
Manifest describe(exec::ProgramOp program);

llvm::json::Value toJson(mlir::Attribute attribute);
llvm::json::Value toJson(Manifest &manifest);

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_MANIFEST_H
