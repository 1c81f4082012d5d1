// Which columns a job reads for a program's inputs, and how.

#ifndef EPL_RUNTIME_DATA_REQUESTS_H
#define EPL_RUNTIME_DATA_REQUESTS_H

#include "Data/Formats.h"
#include "epl/Runtime/Program.h"

namespace epl::runtime {

/// Each entry is INPUT=VALUE, as the user gave it.
struct ColumnOptions {
  std::vector<std::string> names;
  std::vector<std::string> tokens;
  std::vector<std::string> padding;
};

/// One for each of `inputs`, then one for each kept column. Fails if the
/// options do not fit the program.
std::vector<ColumnRequest> requestColumns(const Program &program,
                                          const std::vector<Tensor> &inputs,
                                          const ColumnOptions &options,
                                          const std::vector<std::string> &kept);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_REQUESTS_H
