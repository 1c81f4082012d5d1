// NCCL demands that all ranks launch their transfers in one order, across all
// communicators. The ranks of a stage do, as they run one program. Two stages
// need not: in a pipeline's steady state each sends before it receives the
// other's message. So some sends are launched later than the program says,
// which is safe because a send's buffer stays as it is until it is waited for.

#ifndef EPL_RUNTIME_EXECUTION_LAUNCHORDER_H
#define EPL_RUNTIME_EXECUTION_LAUNCHORDER_H

#include "epl/Runtime/Program.h"

namespace epl::runtime {

/// A position counts a stage's instructions through its whole schedule, from 0.
struct PlannedSend {
  const SendOp *op;
  const ScheduleEntry *entry;
  /// It is launched once the instruction at this position has started.
  int64_t position;
};

/// For each stage, the sends of that function in the order of their launches.
/// Fails if the stages would deadlock.
std::vector<std::vector<PlannedSend>> planSends(const Program &program,
                                                const std::string &function);

} // namespace epl::runtime

#endif // EPL_RUNTIME_EXECUTION_LAUNCHORDER_H
