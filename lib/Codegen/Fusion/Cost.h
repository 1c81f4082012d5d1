// What a kernel asks of a device.

#ifndef EPL_LIB_CODEGEN_FUSION_COST_H
#define EPL_LIB_CODEGEN_FUSION_COST_H

#include "Schedule.h"

namespace epl::codegen {

struct Cost {
  int64_t vectorOps = 0, bytes = 0;
};

/// Counts each buffer once for reading and once for writing, as a task's nests
/// find in the cache what the ones before them touched.
Cost costOf(const Kernel &kernel, const Formulas &formulas);

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_FUSION_COST_H
