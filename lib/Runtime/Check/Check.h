// The command check. A vendor's library can be wrong without an error, and on
// one kind of device only.

#ifndef EPL_RUNTIME_CHECK_CHECK_H
#define EPL_RUNTIME_CHECK_CHECK_H

#include "epl/Runtime/Program.h"

namespace epl::runtime {

/// Runs each kind of library call of all stages, and the runtime's own kernels,
/// on one device of this machine. Prints a line for each, and fails at the end
/// if any differs from its reference.
void checkProgram(const Program &program);

} // namespace epl::runtime

#endif // EPL_RUNTIME_CHECK_CHECK_H
