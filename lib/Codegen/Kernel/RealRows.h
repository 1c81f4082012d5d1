// A device that holds experts has room for the rows of its whole group, and
// seldom gets that many. Kernels on those rows skip the tasks past the last.

#ifndef EPL_LIB_CODEGEN_KERNEL_REALROWS_H
#define EPL_LIB_CODEGEN_KERNEL_REALROWS_H

#include "Emitter.h"

namespace epl::codegen {

/// Gives each nest on such rows a load of their number.
void markRealRows(exec::FunctionOp function);

/// The buffer that holds the number of a nest's real rows; null if all are.
mlir::Value realRowsOf(const Nest &nest);

/// Guards a kernel's finished code, which runs one of `tasks`, and lowers its
/// cost to that of even routing.
void skipSpareTasks(const Kernel &kernel, KernelBody &body, int64_t tasks);

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_KERNEL_REALROWS_H
