// The CPU's schedules, and its kernels' code.

#ifndef EPL_LIB_CODEGEN_CPU_BACKEND_H
#define EPL_LIB_CODEGEN_CPU_BACKEND_H

#include "../Kernel/Loops.h"

namespace epl::codegen::cpu {

/// The loops that --exec-schedule-kernels chose, outermost first.
llvm::SmallVector<Loop> scheduledLoopsOf(const Nest &nest);

void emitKernel(const Kernel &kernel, KernelBody &body);

} // namespace epl::codegen::cpu

#endif // EPL_LIB_CODEGEN_CPU_BACKEND_H
