// An event file for TensorBoard.

#ifndef EPL_RUNTIME_DRIVER_TENSORBOARDWRITER_H
#define EPL_RUNTIME_DRIVER_TENSORBOARDWRITER_H

#include "Support/File.h"

#include <vector>

namespace epl::runtime {

class TensorBoardWriter {
public:
  /// Starts a new file in the folder.
  explicit TensorBoardWriter(const std::string &folder);

  using Scalars = std::vector<std::pair<std::string, double>>;
  void write(int64_t step, const Scalars &scalars);

  /// Makes TensorBoard drop what earlier runs wrote for this step and later.
  void forgetFrom(int64_t step);

private:
  void append(const std::string &event);

  std::string path;
  Descriptor file;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_TENSORBOARDWRITER_H
