// Starting mpirun for a job on this machine.

#ifndef EPL_RUNTIME_RANKS_MPIRUN_H
#define EPL_RUNTIME_RANKS_MPIRUN_H

#include <string>
#include <sys/types.h>

namespace epl::runtime {

/// The mpirun that the runtime was built with, or else the one on the PATH.
std::string findMpirun();

/// Starts `ranks` copies of this executable, without arguments. All files of
/// the job go to `folder`, and what mpirun prints to `mpirunLog`. It dies with
/// the caller, whose environment this changes.
pid_t startMpirun(const std::string &mpirun, int ranks,
                  const std::string &folder);

inline std::string mpirunLog(const std::string &folder) {
  return folder + "/mpirun.log";
}

} // namespace epl::runtime

#endif // EPL_RUNTIME_RANKS_MPIRUN_H
