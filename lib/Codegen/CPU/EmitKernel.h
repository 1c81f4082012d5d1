// Writes a kernel as plain loops, for LLVM to vectorise.

#ifndef EPL_LIB_CODEGEN_CPU_EMITKERNEL_H
#define EPL_LIB_CODEGEN_CPU_EMITKERNEL_H

#include "../Fusion/Emitter.h"

namespace epl::codegen {

EmittedKernel emitKernel(const Kernel &kernel, const Formulas &formulas);

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_CPU_EMITKERNEL_H
