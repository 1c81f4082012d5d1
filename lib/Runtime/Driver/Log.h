// The records of a run: for --log in JSON Lines, and for --tensorboard.

#ifndef EPL_RUNTIME_DRIVER_LOG_H
#define EPL_RUNTIME_DRIVER_LOG_H

#include "Driver/TensorBoardWriter.h"

#include <optional>
#include <string_view>

namespace epl::runtime {

/// Records go nowhere until something is opened.
class Log {
public:
  void openFile(const std::string &filePath, bool appends);
  void openTensorBoard(const std::string &folder) {
    tensorBoard.emplace(folder);
  }

  /// Fails now if `openFile` would, but changes nothing.
  static void checkWritable(const std::string &path);

  /// The key for a model's output: escaped, and apart from the log's own keys.
  static std::string keyFor(const std::string &outputName);

  Log &begin(std::string_view event, std::optional<int64_t> step = {});
  Log &add(std::string_view key, int64_t value);
  /// JSON has no infinity or NaN; they become null. Only these reach the
  /// TensorBoard writer.
  Log &add(std::string_view key, double value);
  Log &addFlag(std::string_view key, bool value);
  Log &addList(std::string_view key, std::span<const double> values);
  /// Writes the record at once.
  void end();
  const std::string &lastRecord() const { return line; }

  /// Tells the TensorBoard writer that the steps from this one on are run anew.
  void forgetFrom(int64_t step);

private:
  void appendKey(std::string_view key);
  template <typename T>
  void appendNumber(T value);

  std::string path;
  Descriptor file;
  std::string line;
  std::optional<TensorBoardWriter> tensorBoard;
  std::string tagPrefix;
  int64_t tensorBoardStep = 0;
  TensorBoardWriter::Scalars scalars;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_LOG_H
