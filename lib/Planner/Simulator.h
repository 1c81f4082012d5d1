// Replays the ranks' training programs against their devices and links.

#ifndef EPL_LIB_PLANNER_SIMULATOR_H
#define EPL_LIB_PLANNER_SIMULATOR_H

#include "Placement.h"
#include "epl/Dialect/Exec/Ops.h"

namespace epl {

/// One run of a section.
struct Span {
  size_t section;
  int64_t microBatch;
  double start, end;
};

/// One rank's step. Its three kinds of time add up to the step's.
struct RankForecast {
  int64_t replica, stage;
  double computing = 0;
  /// In collectives and copies that nothing hides.
  double communicating = 0;
  /// Waiting for another stage or a slower replica.
  double idle = 0;
  std::vector<Span> spans;
  /// The bytes in use from each time on.
  std::vector<std::pair<double, int64_t>> memory;
};

struct Forecast {
  double seconds = 0;
  /// For each stage of each replica that is unlike those before it.
  std::vector<RankForecast> ranks;
};

/// `shares` gives each replica's micro-batches, or is empty if they are equal.
Forecast simulate(exec::ProgramOp program, const DeviceMap &map,
                  llvm::ArrayRef<int64_t> shares);

} // namespace epl

#endif // EPL_LIB_PLANNER_SIMULATOR_H
