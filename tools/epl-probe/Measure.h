// Measures this machine's CPU with the routines that a training step runs.

#ifndef EPL_TOOLS_EPL_PROBE_MEASURE_H
#define EPL_TOOLS_EPL_PROBE_MEASURE_H

#include <string>

namespace epl::probe {

/// A `host` of a cluster spec, for the cores that this process may use.
std::string measureHost();

} // namespace epl::probe

#endif // EPL_TOOLS_EPL_PROBE_MEASURE_H
