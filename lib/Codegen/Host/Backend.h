// The steps from an exec program to the host's executable, on every target.

#ifndef EPL_LIB_CODEGEN_HOST_BACKEND_H
#define EPL_LIB_CODEGEN_HOST_BACKEND_H

#include "../Manifest.h"
#include "epl/Codegen/Codegen.h"
#include "llvm/Support/CodeGen.h"

namespace llvm {
class LLVMContext;
class Module;
class TargetMachine;
} // namespace llvm

namespace epl::codegen {

/// Moves the program's kernels into an LLVM module. Null after an error.
std::unique_ptr<llvm::Module> translateKernels(exec::ProgramOp program,
                                               llvm::LLVMContext &context);

void optimize(llvm::Module &module, llvm::TargetMachine &machine);
std::string generate(llvm::Module &module, llvm::TargetMachine &machine,
                     llvm::CodeGenFileType type);

/// Runs `tool INPUT arguments -o OUTPUT` in a temporary folder, and returns the
/// bytes of the output. `task`, such as "linking", is for its errors.
llvm::Expected<std::string> runTool(llvm::StringRef task, llvm::StringRef tool,
                                    llvm::StringRef inputName,
                                    llvm::StringRef input,
                                    llvm::ArrayRef<std::string> arguments);

/// The bytes of an executable made of this object and the runtime.
llvm::Expected<std::string> link(llvm::StringRef object,
                                 const CpuOptions &options, bool hasGpu);

/// Fails unless LLVM knows a CPU of this name.
llvm::Error checkCpuName(llvm::StringRef cpu);

/// Takes the kernels that are left in the program, and the manifest, to a level
/// from `Manifest` on.
mlir::FailureOr<std::string> compileHost(exec::ProgramOp program,
                                         Manifest manifest,
                                         const CpuOptions &options);

/// Emits an error that has no place in the model.
mlir::LogicalResult reportFailure(mlir::MLIRContext *context,
                                  llvm::Error error);

template <typename Printable>
std::string toText(Printable &&printable) {
  std::string text;
  llvm::raw_string_ostream(text) << std::forward<Printable>(printable) << "\n";
  return text;
}

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_HOST_BACKEND_H
