// Building and printing the messages that users read.

#ifndef EPL_RUNTIME_SUPPORT_MESSAGES_H
#define EPL_RUNTIME_SUPPORT_MESSAGES_H

#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace epl::runtime {

template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
[[noreturn]] void fail(const Parts &...parts) {
  throw std::runtime_error(concat(parts...));
}

/// Fails with "`action` 'path': " and what errno says.
[[noreturn]] void failWithErrno(std::string_view action, std::string_view path);

/// In quotes, with control characters escaped: names come from users' files.
std::string quote(std::string_view name);

/// The first few names, in quotes.
std::string quoteList(const std::vector<std::string> &names);

/// "1 example", "2 examples"
std::string counted(int64_t count, std::string_view noun);

std::string lowerCase(std::string_view text);

/// Prints a line on standard error, over any progress bar. Safe in a signal
/// handler.
void printLine(std::string_view prefix, std::string_view text);

inline void printError(std::string_view text) { printLine("error: ", text); }
inline void printNote(std::string_view text) { printLine("note: ", text); }

} // namespace epl::runtime

#endif // EPL_RUNTIME_SUPPORT_MESSAGES_H
