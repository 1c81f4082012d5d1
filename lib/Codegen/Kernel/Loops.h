// The loops that walk a nest's counters, and the size of a kernel's tasks.

#ifndef EPL_LIB_CODEGEN_KERNEL_LOOPS_H
#define EPL_LIB_CODEGEN_KERNEL_LOOPS_H

#include "Nest.h"

namespace epl::codegen {

/// With fewer iterations, waking other threads costs more than it gains.
inline constexpr int64_t minParallelWork = 1 << 14;

/// Walks `(counter / unit) % extent`.
struct Loop {
  Variable counter;
  int64_t unit, extent;
};

/// The loops within one task, outermost first. Counters are cut wherever an
/// index has a digit, so that no loop divides, and ordered to follow memory.
llvm::SmallVector<Loop> loopsOf(const Nest &nest, int64_t tasks);

/// The divisor of `kernel.tasks` to run with.
int64_t chooseTasksForThreads(const Kernel &kernel);

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_KERNEL_LOOPS_H
