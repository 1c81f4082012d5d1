// NCCL demands that all ranks launch their transfers in one order, across all
// communicators. The ranks of a stage do, as they run one program. Two stages
// need not: in a pipeline's steady state each sends before it receives the
// other's message. So a message is launched elsewhere than the program says.
// A send may be later, because its buffer stays as it is until it is waited
// for. A receive may be earlier, if it has a landing of its own.

#ifndef EPL_RUNTIME_EXECUTION_LAUNCHORDER_H
#define EPL_RUNTIME_EXECUTION_LAUNCHORDER_H

#include "epl/Runtime/Program.h"

namespace epl::runtime {

/// A position counts a stage's instructions through its whole schedule, from 0.
struct PlannedMessage {
  /// A send or a receive.
  const Instruction *instruction;
  int64_t microBatch, slot;
  /// It is launched just before the instruction at this position.
  int64_t position;
};

/// For each stage, the messages of that function in the order of their
/// launches. Fails if the stages would deadlock.
std::vector<std::vector<PlannedMessage>>
planMessages(const Program &program, const std::string &function);

} // namespace epl::runtime

#endif // EPL_RUNTIME_EXECUTION_LAUNCHORDER_H
