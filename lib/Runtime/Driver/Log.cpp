// The records of a run: for --log in JSON Lines, and for --tensorboard.

#include "Driver/Log.h"

#include "Support/Messages.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <cmath>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace epl::runtime {

constexpr std::string_view recordStart = R"({"event": ")";

/// Removes a last record that a full disk or a crash has cut short. Returns
/// false if the file ends in the middle of a line that is no record.
static bool removeTornRecord(const std::string &path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      access(path.c_str(), R_OK) != 0)
    return true;
  InputFile file(path);
  int64_t end = file.size();
  for (size_t found = std::string::npos;
       end > 0 && found == std::string::npos;) {
    int64_t start = std::max<int64_t>(0, end - 4096);
    found = file.readText(start, end - start).rfind('\n');
    end = found == std::string::npos ? start : start + found + 1;
  }
  std::string tail = file.readText(
      end, std::min(file.size() - end, int64_t{std::ssize(recordStart)}));
  return tail.empty() ||
         (recordStart.starts_with(tail) && truncate(path.c_str(), end) == 0);
}

void Log::openFile(const std::string &filePath, bool appends) {
  path = filePath;
  bool endsWithLine = !appends || removeTornRecord(path);
  file = Descriptor(
      open(path.c_str(),
           O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (appends ? 0 : O_TRUNC),
           DEFFILEMODE));
  if (!file || (!endsWithLine && write(file.get(), "\n", 1) != 1))
    failWithErrno("cannot write", path);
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

Log &Log::begin(std::string_view event, std::optional<int64_t> step) {
  line.assign(recordStart).append(event).append("\"");
  scalars.clear();
  tagPrefix.assign(event == "step" ? "train" : event).append("/");
  tensorBoardStep = step.value_or(0);
  return step ? add("step", *step) : *this;
}

void Log::appendKey(std::string_view key) {
  line.append(", \"").append(key).append("\": ");
}

template <typename T>
void Log::appendNumber(T value) {
  std::array<char, 32> digits{"null"};
  char *end = digits.data() + 4;
  if (std::isfinite(value))
    end = std::to_chars(digits.begin(), digits.end(), value).ptr;
  line.append(digits.data(), end - digits.data());
}

Log &Log::add(std::string_view key, int64_t value) {
  appendKey(key);
  appendNumber(value);
  return *this;
}

Log &Log::add(std::string_view key, double value) {
  appendKey(key);
  appendNumber(value);
  if (tensorBoard)
    scalars.emplace_back(concat(tagPrefix, key), value);
  return *this;
}

Log &Log::addFlag(std::string_view key, bool value) {
  appendKey(key);
  line += value ? "true" : "false";
  return *this;
}

Log &Log::addList(std::string_view key, std::span<const double> values) {
  appendKey(key);
  line += '[';
  for (size_t i = 0; i < values.size(); ++i) {
    line += i == 0 ? "" : ", ";
    appendNumber(values[i]);
  }
  line += ']';
  return *this;
}

void Log::end() {
  line += "}\n";
  if (file && !writeAll(file.get(), std::as_bytes(std::span(line)))) {
    int cause = errno;
    removeTornRecord(path);
    errno = cause;
    failWithErrno("cannot write", path);
  }
  if (tensorBoard && !scalars.empty())
    tensorBoard->write(tensorBoardStep, scalars);
}

void Log::forgetFrom(int64_t step) {
  if (tensorBoard)
    tensorBoard->forgetFrom(step);
}

} // namespace epl::runtime
