// The interface of the plug-in that links Apache Arrow. It travels inside each
// executable, so both sides always come from one build.

#ifndef EPL_RUNTIME_DATA_ARROWPLUGIN_H
#define EPL_RUNTIME_DATA_ARROWPLUGIN_H

#include "Data/RowValues.h"

#include <functional>
#include <span>

namespace epl::runtime {

struct ArrowScan {
  std::string path;
  /// Takes the names of the file's columns, and gives those to read.
  std::function<std::vector<std::string>(const std::vector<std::string> &)>
      select;
  /// Takes each row's cells of those columns.
  std::function<void(std::span<const RowValues>)> addRow;
};

/// Reads a Parquet file, or either of Arrow's own formats. Returns false, and
/// says why in `damage`, if Arrow cannot. The callbacks' exceptions pass
/// through.
extern "C" [[gnu::visibility("default")]] bool
eplScanArrowFile(const ArrowScan &scan, std::string &damage);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_ARROWPLUGIN_H
