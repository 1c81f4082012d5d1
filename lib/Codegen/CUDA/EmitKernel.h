// Writes a kernel for a GPU. Each of its tasks is a block of threads.

#ifndef EPL_LIB_CODEGEN_CUDA_EMITKERNEL_H
#define EPL_LIB_CODEGEN_CUDA_EMITKERNEL_H

#include "../Fusion/Emitter.h"

namespace epl::codegen::cuda {

/// On a kernel for a GPU: the number of threads in its blocks.
inline constexpr llvm::StringLiteral threadsAttrName = "exec.threads";

/// Its `memref.alloca`s are the block's shared memory.
EmittedKernel emitKernel(const Kernel &kernel, const Formulas &formulas);

} // namespace epl::codegen::cuda

#endif // EPL_LIB_CODEGEN_CUDA_EMITKERNEL_H
