// The steps from an exec program to a CPU executable.

#ifndef EPL_LIB_CODEGEN_CPU_BACKEND_H
#define EPL_LIB_CODEGEN_CPU_BACKEND_H

#include "epl/Dialect/Exec/Ops.h"

namespace llvm {
class LLVMContext;
class Module;
} // namespace llvm

namespace epl::codegen {

/// Moves the program's kernels into an LLVM module. Null after an error.
std::unique_ptr<llvm::Module> translateKernels(exec::ProgramOp program,
                                               llvm::LLVMContext &context);

/// The bytes of an executable made of this object and the runtime.
llvm::Expected<std::string> link(llvm::StringRef object,
                                 llvm::StringRef libraryFolder);

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_CPU_BACKEND_H
