// Wall time.

#ifndef EPL_RUNTIME_SUPPORT_STOPWATCH_H
#define EPL_RUNTIME_SUPPORT_STOPWATCH_H

#include <algorithm>
#include <chrono>

namespace epl::runtime {

class Stopwatch {
public:
  double seconds() const {
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  /// The seconds so far, after which it starts again.
  double lap() {
    Clock::time_point previous = start;
    start = Clock::now();
    return std::chrono::duration<double>(start - previous).count();
  }

private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start = Clock::now();
};

/// For a loop that reads it often. The time for which the process was stopped,
/// as by Ctrl-Z, does not count.
class RunningClock {
public:
  double seconds() { return total += std::min(sinceReading.lap(), 0.5); }

private:
  Stopwatch sinceReading;
  double total = 0;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_SUPPORT_STOPWATCH_H
