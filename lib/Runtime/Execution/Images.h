// The generated code of this process: the executable's, and that of the shared
// libraries that it has loaded since.

#ifndef EPL_RUNTIME_EXECUTION_IMAGES_H
#define EPL_RUNTIME_EXECUTION_IMAGES_H

#include "epl/Runtime/Program.h"

namespace epl::runtime {

/// The kernels of library n have the indices from (n + 1) times this.
inline constexpr int64_t kernelsPerImage = int64_t{1} << 32;

/// Loads the result of `epl-translate --shared`, which stays until the process
/// ends.
Program loadProgram(const std::string &path);

/// Those of the libraries, in the order of their loading.
const std::vector<ProgramImage> &libraryImages();

} // namespace epl::runtime

#endif // EPL_RUNTIME_EXECUTION_IMAGES_H
