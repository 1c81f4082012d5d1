// The steps from a program's GPU kernels to the images that the driver loads.

#ifndef EPL_LIB_CODEGEN_CUDA_BACKEND_H
#define EPL_LIB_CODEGEN_CUDA_BACKEND_H

#include "epl/Dialect/Exec/Ops.h"
#include "llvm/ADT/StringSet.h"

namespace llvm {
class LLVMContext;
class Module;
} // namespace llvm

namespace epl::codegen::cuda {

/// Moves the program's GPU kernels into a `gpu.module`.
mlir::OwningOpRef<mlir::ModuleOp> outlineKernels(exec::ProgramOp program);
mlir::LogicalResult lowerToNvvm(mlir::ModuleOp kernels);
/// Null after an error.
std::unique_ptr<llvm::Module> translateNvvm(mlir::ModuleOp kernels,
                                            llvm::LLVMContext &context);

/// The parts of NVIDIA's toolkit that compiling needs.
class Toolkit {
public:
  /// Looks in $CUDA_HOME if that is set; else beside `nvcc` or `ptxas` on the
  /// PATH, and where EPL's build found one.
  static llvm::Expected<Toolkit> find();

  std::string libdevice() const;
  /// The cubin for an architecture such as 80.
  llvm::Expected<std::string> assemble(llvm::StringRef ptx, int arch) const;

private:
  explicit Toolkit(std::string root) : root(std::move(root)) {}

  std::string root;
};

/// Which kernels of lib/Runtime/CUDA the program may need. A name such as
/// `eplSoftmax_f16` is listed by what follows its underscore.
llvm::StringSet<> runtimeKernelsOf(exec::ProgramOp program, int arch);

} // namespace epl::codegen::cuda

#endif // EPL_LIB_CODEGEN_CUDA_BACKEND_H
