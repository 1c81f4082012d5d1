// Pipeline schedules: for each stage, a table of which section runs on which
// micro-batch.

#ifndef EPL_TRANSFORMS_PIPELINESCHEDULE_H
#define EPL_TRANSFORMS_PIPELINESCHEDULE_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl {

struct Message {
  bool isSend;
  int64_t peer, tag;
};

struct Section {
  Phase phase;
  int64_t chunk = 0;
  /// In the order that they are sent and received.
  std::vector<Message> messages;
  double flops = 0;
};

struct ScheduleEntry {
  size_t section;
  int64_t microBatch = 0;
  /// Which copy of the stage's frame holds the micro-batch.
  int64_t slot = 0;
};

struct StagePlan {
  std::vector<Section> sections;
  std::vector<ScheduleEntry> entries;
};

using PipelineSchedule = std::vector<StagePlan>;

/// Fills in the entries of stages whose sections are known.
void schedule(PipelineSchedule &stages, llvm::StringRef strategy,
              int64_t microBatches);

/// When each entry starts and ends, if it takes its section's FLOPs in time and
/// waits for the chunk before it.
struct Timing {
  double start, end;
};
std::vector<std::vector<Timing>> simulate(const PipelineSchedule &stages);

/// Replays the messages as the runtime would, with none buffered. If stages get
/// stuck, says for each where it is and what it waits for.
std::vector<std::string> findDeadlock(const PipelineSchedule &stages);

/// The schedule of one of a local model's functions, checked for deadlock.
mlir::FailureOr<PipelineSchedule> pipelineScheduleOf(ModelOp model,
                                                     Purpose purpose);

} // namespace epl

#endif // EPL_TRANSFORMS_PIPELINESCHEDULE_H
