// Finds the header and the delimiter of a CSV or TSV file.

#ifndef EPL_RUNTIME_DATA_TEXTHEADER_H
#define EPL_RUNTIME_DATA_TEXTHEADER_H

#include "Data/TextSyntax.h"

namespace epl::runtime {

struct TextHeader {
  CsvDialect dialect;
  std::vector<std::string> names;
  /// Where the rows begin.
  size_t end = 0;
};

TextHeader readTextHeader(const InputFile &file,
                          const std::vector<ColumnRequest> &columns,
                          const TextOptions &options);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_TEXTHEADER_H
