// The whole behaviour of a compiled executable. See docs/running.md.

#ifndef EPL_RUNTIME_RUN_H
#define EPL_RUNTIME_RUN_H

#include "epl/Runtime/Program.h"

namespace epl::runtime {

/// Acts as `main`, with `arguments` as argv, and returns the exit status.
int runExecutable(const ProgramImage &image,
                  std::vector<std::string> arguments);

} // namespace epl::runtime

#endif // EPL_RUNTIME_RUN_H
