// The executable starts its own ranks.

#ifndef EPL_RUNTIME_LAUNCH_LOCALLAUNCH_H
#define EPL_RUNTIME_LAUNCH_LOCALLAUNCH_H

#include "Launch/Supervisor.h"

namespace epl::runtime {

/// Runs copies of this executable as the job's ranks, anew after a rank is lost
/// while restarts are left, and returns the exit status. No process or file of
/// the job outlives it, even if this process is killed.
int launchRanks(LocalJob job);

/// For a job of one rank. It returns none in a child process, which is to be
/// that rank, and again in another if that is lost while restarts are left.
std::optional<int> forkUntilDone(int restarts, double timeout);

/// For the ranks of one worker. It returns none in each of `count` child
/// processes, and sets `index` there. If one fails, it ends the others.
std::optional<int> forkRanks(int count, double timeout, int &index);

} // namespace epl::runtime

#endif // EPL_RUNTIME_LAUNCH_LOCALLAUNCH_H
