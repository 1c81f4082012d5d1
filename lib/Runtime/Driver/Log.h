// The log of --log, in JSON Lines.

#ifndef EPL_RUNTIME_DRIVER_LOG_H
#define EPL_RUNTIME_DRIVER_LOG_H

#include "Support/File.h"

#include <optional>
#include <string_view>

namespace epl::runtime {

class Log {
public:
  /// Starts the file anew. Without a path, records go nowhere.
  explicit Log(const std::optional<std::string> &path);

  /// Fails now if the constructor would, but changes nothing.
  static void checkWritable(const std::string &path);

  /// The key for a model's output: escaped, and apart from the log's own keys.
  static std::string keyFor(const std::string &outputName);

  Log &begin(std::string_view event);
  Log &add(std::string_view key, int64_t value);
  /// JSON has no infinity or NaN; they become null.
  Log &add(std::string_view key, double value);
  Log &addFlag(std::string_view key, bool value);
  /// Writes the line at once.
  void end();

private:
  template <typename T>
  Log &addNumber(std::string_view key, T value);

  std::string path;
  Descriptor file;
  std::string line;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_LOG_H
