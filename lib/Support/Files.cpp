#include "epl/Support/Files.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/WithColor.h"

#include <csignal>

using namespace llvm;

namespace epl {

/// MLIR's parser recurses, and would overflow the stack far beyond this.
constexpr size_t deepestNesting = 256;

/// The first line on which brackets nest too deeply, or 0.
static size_t findDeepNesting(StringRef text) {
  size_t depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    char letter = text[at];
    if (letter == '"') {
      for (++at; at < text.size() && text[at] != '"' && text[at] != '\n'; ++at)
        at += text[at] == '\\' ? 1 : 0;
    } else if (text.substr(at).starts_with("//")) {
      at = std::min(text.find('\n', at), text.size());
    } else if (text.substr(at).starts_with("->")) {
      ++at;
    } else if (StringRef(")]}>").contains(letter)) {
      depth -= depth > 0 ? 1 : 0;
    } else if (StringRef("([{<").contains(letter) && ++depth > deepestNesting) {
      return 1 + text.take_front(at).count('\n');
    }
  }
  return 0;
}

std::unique_ptr<MemoryBuffer> readInput(StringRef path) {
  auto file = MemoryBuffer::getFileOrSTDIN(path);
  if (!file) {
    WithColor::error() << "cannot read '" << path
                       << "': " << file.getError().message() << "\n";
    return nullptr;
  }
  StringRef text = (*file)->getBuffer();
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    WithColor::error() << "'" << path << "' is UTF-16; save it as UTF-8\n";
    return nullptr;
  }
  bool isBytecode = text.starts_with("ML\xEFR");
  if (size_t line = isBytecode ? 0 : findDeepNesting(text)) {
    WithColor::error() << path << ":" << line << ": brackets nest more than "
                       << deepestNesting << " deep\n";
    return nullptr;
  }
  if (text.consume_front("\xEF\xBB\xBF"))
    return MemoryBuffer::getMemBufferCopy(text, (*file)->getBufferIdentifier());
  return std::move(*file);
}

static Error writeAll(raw_fd_ostream &stream, StringRef bytes) {
  stream << bytes;
  stream.flush();
  std::error_code failure = stream.error();
  stream.clear_error();
  return errorCodeToError(failure);
}

static Error replaceFile(StringRef path, StringRef bytes, bool executable) {
  // A device or pipe is written to, never replaced.
  if (path == "-" ||
      (sys::fs::exists(path) && !sys::fs::is_regular_file(path))) {
    std::error_code failure;
    raw_fd_ostream stream(path, failure);
    return failure ? errorCodeToError(failure) : writeAll(stream, bytes);
  }
  Expected<sys::fs::TempFile> temporary = sys::fs::TempFile::create(
      path + ".partial-%%%%%%",
      executable ? sys::fs::all_all : sys::fs::all_read | sys::fs::all_write);
  if (!temporary)
    return temporary.takeError();
  raw_fd_ostream stream(temporary->FD, /*shouldClose=*/false);
  if (Error error = writeAll(stream, bytes))
    return joinErrors(std::move(error), temporary->discard());
  return temporary->keep(path);
}

LogicalResult writeOutput(StringRef path, StringRef bytes, bool executable) {
  // LLVM takes this signal for a crash. Ignored, it makes the write fail.
  std::signal(SIGXFSZ, SIG_IGN);
  if (Error error = replaceFile(path, bytes, executable)) {
    WithColor::error() << "cannot write '" << path
                       << "': " << toString(std::move(error)) << "\n";
    return failure();
  }
  return success();
}

} // namespace epl
