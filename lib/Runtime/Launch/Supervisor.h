// Watches over mpirun and the ranks of a job that the executable starts.

#ifndef EPL_RUNTIME_LAUNCH_SUPERVISOR_H
#define EPL_RUNTIME_LAUNCH_SUPERVISOR_H

#include "Launch/Hosts.h"
#include "Launch/SupervisorLink.h"

#include <csignal>

namespace epl::runtime {

struct LocalJob {
  int ranks = 1;
  /// Empty for this machine.
  std::vector<Host> hosts;
  std::vector<std::string> arguments;
  /// Whether a stop signal should let the ranks write a checkpoint.
  bool savesOnStop = false;
  int restarts = 0;
  double timeout = 0;

  std::string mpirun;
  /// What mpirun starts.
  std::string executable;
  /// Private to the job, and removed after it.
  std::string folder;
};

struct Outcome {
  /// 0, 1, `lostRankStatus`, or 128 and a signal.
  int status = 0;
  std::string message;
};

/// Both run the job until all ranks are done, one fails, or a stop signal has
/// had its effect, and then end its processes. The caller has blocked
/// `signals`.
Outcome supervise(const LocalJob &job, const sigset_t &signals);
Outcome superviseHosts(const LocalJob &job, const sigset_t &signals);

} // namespace epl::runtime

#endif // EPL_RUNTIME_LAUNCH_SUPERVISOR_H
