// Files that users take for data or weights, but that cannot be read.

#ifndef EPL_RUNTIME_SUPPORT_FOREIGNFORMATS_H
#define EPL_RUNTIME_SUPPORT_FOREIGNFORMATS_H

#include "Support/File.h"

namespace epl::runtime {

/// Fails, and says what the file is and how to convert it, if it is a workbook,
/// a pickle or the like.
void refuseForeignFormat(const InputFile &file);

} // namespace epl::runtime

#endif // EPL_RUNTIME_SUPPORT_FOREIGNFORMATS_H
