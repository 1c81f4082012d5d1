// Progress on standard error: a bar on a terminal, occasional lines elsewhere.

#ifndef EPL_RUNTIME_DRIVER_PROGRESS_H
#define EPL_RUNTIME_DRIVER_PROGRESS_H

#include "Support/Stopwatch.h"

#include <cstdint>
#include <optional>

namespace epl::runtime {

class Progress {
public:
  /// `unit` names what is counted: "step" or "batch".
  Progress(const char *unit, int64_t total, int64_t doneBefore = 0);

  void update(int64_t done, int64_t examples, std::optional<double> loss);

private:
  const char *unit;
  int64_t total;
  int64_t doneBefore;
  bool isBar;
  Stopwatch stopwatch;
  double lastShown = 0;
  /// The first step is slow, so the rate counts from its end.
  double firstSeconds = 0;
  int64_t firstExamples = 0;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_PROGRESS_H
