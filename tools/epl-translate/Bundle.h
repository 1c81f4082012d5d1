// A folder that runs a compiled model on a machine without EPL's environment.

#ifndef EPL_TOOLS_EPL_TRANSLATE_BUNDLE_H
#define EPL_TOOLS_EPL_TRANSLATE_BUNDLE_H

#include "llvm/Support/LogicalResult.h"

#include <string>

namespace epl {

/// Writes `folder/model`, the libraries that it loads, and Open MPI. The folder
/// appears whole or not at all, and replaces only an earlier bundle.
llvm::LogicalResult writeBundle(const std::string &folder,
                                std::string executable);

} // namespace epl

#endif // EPL_TOOLS_EPL_TRANSLATE_BUNDLE_H
