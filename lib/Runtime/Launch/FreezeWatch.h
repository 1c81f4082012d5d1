// Notices the frozen processes that no rank would: one that never joins, all
// ranks at once, or mpirun.

#ifndef EPL_RUNTIME_LAUNCH_FREEZEWATCH_H
#define EPL_RUNTIME_LAUNCH_FREEZEWATCH_H

#include "Support/Stopwatch.h"

#include <optional>
#include <string>
#include <sys/types.h>
#include <vector>

namespace epl::runtime {

/// How often each rank tells its supervisor that it runs.
inline constexpr int heartbeatSeconds = 1;

/// Longer than the ranks take to name a frozen one among them, and than Open
/// MPI takes to start them.
inline double patienceFor(double timeout) { return 1.5 * timeout + 5; }

/// True after SIGSTOP, and in a debugger.
bool isStopped(pid_t process);

/// "`what` has been frozen for 8 s"
std::string describeFreeze(const std::string &what, double seconds);

class FreezeWatch {
public:
  FreezeWatch(int ranks, double timeout)
      : patience(patienceFor(timeout)), silences(ranks) {}

  void hear(int rank);

  /// Under Ctrl-Z, silence does not count.
  void setPaused(bool pauses) { paused = pauses; }
  bool isPaused() const { return paused; }

  /// A job that is asked to stop does not wait out its timeout.
  void hurry();

  /// Says what is frozen, if anything is. Call it several times a second.
  std::optional<std::string> findFrozen(pid_t mpirun);

private:
  double patience;
  RunningClock clock;
  double lastLook = 0;
  /// In seconds, by the launcher's number of the rank.
  std::vector<double> silences;
  double mpirunStopped = 0;
  bool paused = false;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_LAUNCH_FREEZEWATCH_H
