// Watches over mpirun and the ranks of a local job.

#ifndef EPL_RUNTIME_RANKS_SUPERVISOR_H
#define EPL_RUNTIME_RANKS_SUPERVISOR_H

#include <csignal>
#include <string>
#include <vector>

namespace epl::runtime {

struct LocalJob {
  std::string mpirun;
  int ranks;
  std::vector<std::string> arguments;
  /// Private to the job, and removed after it.
  std::string folder;
};

/// Runs the job until all ranks are done, one fails, or a stop signal comes,
/// and then ends its processes. Returns the exit status, having printed one
/// message unless that is 0. The caller has blocked `signals`.
int supervise(const LocalJob &job, const sigset_t &signals);

} // namespace epl::runtime

#endif // EPL_RUNTIME_RANKS_SUPERVISOR_H
