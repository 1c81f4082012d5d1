// The executable starts its own ranks on this machine.

#ifndef EPL_RUNTIME_RANKS_LOCALLAUNCH_H
#define EPL_RUNTIME_RANKS_LOCALLAUNCH_H

#include <string>
#include <vector>

namespace epl::runtime {

/// Runs `ranks` copies of this executable with these arguments, and returns the
/// job's exit status. No process or file of the job outlives it, even if this
/// process is killed.
int launchLocalRanks(int ranks, const std::vector<std::string> &arguments);

} // namespace epl::runtime

#endif // EPL_RUNTIME_RANKS_LOCALLAUNCH_H
