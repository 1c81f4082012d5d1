// What a kernel asks of a device.

#ifndef EPL_LIB_CODEGEN_KERNEL_COST_H
#define EPL_LIB_CODEGEN_KERNEL_COST_H

#include "Nest.h"
#include "epl/Codegen/Codegen.h"

namespace epl::codegen {

/// Counts each buffer once for reading and once for writing, as a task's nests
/// find in the cache what the ones before them touched.
KernelCost countCost(const Kernel &kernel);

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_KERNEL_COST_H
