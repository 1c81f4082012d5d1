// The log of --log, in JSON Lines.

#include "Driver/Log.h"

#include "Support/Messages.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <cmath>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace epl::runtime {

Log::Log(const std::optional<std::string> &path) : path(path.value_or("")) {
  line.reserve(4096);
  if (!path)
    return;
  file = Descriptor(open(path->c_str(),
                         O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC,
                         DEFFILEMODE));
  if (!file)
    failWithErrno("cannot write", *path);
}

void Log::checkWritable(const std::string &path) {
  // Unlike other outputs, a log may be a pipe or a terminal.
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || S_ISDIR(status.st_mode))
    OutputFile::checkWritable(path, 0);
  else if (access(path.c_str(), W_OK) != 0)
    failWithErrno("cannot write", path);
}

std::string Log::keyFor(const std::string &outputName) {
  for (const char *taken :
       {"event", "step", "examples", "seconds", "learning_rate"})
    if (outputName == taken)
      return "output." + outputName;
  std::string inQuotes = nlohmann::json(outputName).dump();
  return inQuotes.substr(1, inQuotes.size() - 2);
}

Log &Log::begin(std::string_view event) {
  line.assign(R"({"event": ")").append(event).append("\"");
  return *this;
}

template <typename T>
Log &Log::addNumber(std::string_view key, T value) {
  std::array<char, 32> digits{"null"};
  char *end = digits.data() + 4;
  if (std::isfinite(value))
    end = std::to_chars(digits.begin(), digits.end(), value).ptr;
  line.append(", \"").append(key).append("\": ").append(digits.data(),
                                                        end - digits.data());
  return *this;
}

Log &Log::add(std::string_view key, int64_t value) {
  return addNumber(key, value);
}

Log &Log::add(std::string_view key, double value) {
  return addNumber(key, value);
}

Log &Log::addFlag(std::string_view key, bool value) {
  line.append(", \"").append(key).append(value ? "\": true" : "\": false");
  return *this;
}

void Log::end() {
  line += "}\n";
  if (file && !writeAll(file.get(), std::as_bytes(std::span(line))))
    failWithErrno("cannot write", path);
}

} // namespace epl::runtime
