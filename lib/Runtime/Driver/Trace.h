// All ranks' timelines as one file, which Perfetto opens.

#ifndef EPL_LIB_RUNTIME_DRIVER_TRACE_H
#define EPL_LIB_RUNTIME_DRIVER_TRACE_H

#include "Collectives/Network.h"
#include "Execution/Profile.h"

namespace epl::runtime {

/// All ranks must call it.
void writeTrace(const Profile &profile, Network &network,
                const std::string &path);

} // namespace epl::runtime

#endif // EPL_LIB_RUNTIME_DRIVER_TRACE_H
