// Pipeline schedules: for each stage, a table of which section runs on which
// micro-batch.

#ifndef EPL_TRANSFORMS_TIMETABLE_H
#define EPL_TRANSFORMS_TIMETABLE_H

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

struct Run {
  size_t section;
  int64_t microBatch = 0;
  /// Which copy of the stage's frame holds the micro-batch.
  int64_t slot = 0;
};

struct StagePlan {
  std::vector<Section> sections;
  std::vector<Run> runs;
};

using Timetable = std::vector<StagePlan>;

/// Fills in the runs of stages whose sections are known.
void schedule(Timetable &stages, llvm::StringRef strategy,
              int64_t microBatches);

/// When each run starts and ends, if it takes its section's FLOPs in time and
/// waits for the chunk before it.
struct Timing {
  double start, end;
};
std::vector<std::vector<Timing>> simulate(const Timetable &stages);

/// Replays the messages as the runtime would, with none buffered. If stages get
/// stuck, says for each where it is and what it waits for.
std::vector<std::string> findDeadlock(const Timetable &stages);

/// The timetable of one of a local model's functions, checked for deadlock.
mlir::FailureOr<Timetable> timetableOf(ModelOp model, Purpose purpose);

} // namespace epl

#endif // EPL_TRANSFORMS_TIMETABLE_H
