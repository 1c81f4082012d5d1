// Starting mpirun.

#ifndef EPL_RUNTIME_LAUNCH_MPIRUN_H
#define EPL_RUNTIME_LAUNCH_MPIRUN_H

#include "Launch/Supervisor.h"

#include <istream>
#include <optional>

namespace epl::runtime {

/// The mpirun that the runtime was built with, or else the one on the PATH.
std::string findMpirun();

/// Starts the job's ranks on this machine, as copies of this executable without
/// arguments. All files go to the job's folder, and what mpirun prints to
/// `mpirunLog`. It dies with the caller, whose environment this changes.
pid_t startMpirun(const LocalJob &job);

/// The same on the job's hosts, with `errors` as mpirun's standard error.
pid_t startMpirunOnHosts(const LocalJob &job, const Descriptor &errors);

inline std::string mpirunLog(const std::string &folder) {
  return folder + "/mpirun.log";
}

/// "; Open MPI says: " and the first message in its output, on one line. Empty
/// if there is none.
std::string firstMessageOfMpi(std::istream &output);

} // namespace epl::runtime

#endif // EPL_RUNTIME_LAUNCH_MPIRUN_H
