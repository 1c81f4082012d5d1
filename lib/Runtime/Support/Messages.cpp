// Building and printing the messages that users read.

#include "Support/Messages.h"

#include <array>
#include <cerrno>
#include <cstring>
#include <sys/uio.h>
#include <unistd.h>

namespace epl::runtime {

void failWithErrno(std::string_view action, std::string_view path) {
  const char *reason = std::strerror(errno);
  fail(action, " ", quote(path), ": ", reason);
}

std::string quote(std::string_view name) {
  constexpr size_t longest = 500;
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text = "'";
  for (char letter : name.substr(0, longest)) {
    auto code = static_cast<unsigned char>(letter);
    if (code < 0x20 || code == 0x7f)
      text += {'\\', 'x', digits[code / 16], digits[code % 16]};
    else
      text += letter;
  }
  return text + (name.size() > longest ? "...'" : "'");
}

std::string quoteList(const std::vector<std::string> &names) {
  constexpr size_t most = 12;
  std::string text = names.empty() ? "none" : "";
  for (size_t i = 0; i < names.size() && i < most; ++i)
    text += (i == 0 ? "" : ", ") + quote(names[i]);
  if (names.size() > most)
    text += concat(" and ", names.size() - most, " more");
  return text;
}

std::string counted(int64_t count, std::string_view noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

std::string lowerCase(std::string_view text) {
  std::string lower(text);
  for (char &letter : lower)
    letter =
        static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

void printLine(std::string_view prefix, std::string_view text) {
  auto piece = [](std::string_view part) {
    return iovec{const_cast<char *>(part.data()), part.size()};
  };
  // One write keeps the lines of different processes apart.
  std::array pieces{piece(isatty(STDERR_FILENO) != 0 ? "\r\033[K" : ""),
                    piece(prefix), piece(text), piece("\n")};
  [[maybe_unused]] ssize_t written =
      writev(STDERR_FILENO, pieces.data(), pieces.size());
}

} // namespace epl::runtime
