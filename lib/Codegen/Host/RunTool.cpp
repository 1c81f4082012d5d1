// Runs another program that turns one file into another.

#include "Backend.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"

using namespace llvm;

namespace epl::codegen {

static Expected<std::string> readFile(const Twine &path) {
  auto file = MemoryBuffer::getFile(path);
  if (!file)
    return createFileError(path, file.getError());
  return (*file)->getBuffer().str();
}

Expected<std::string> runTool(StringRef task, StringRef tool,
                              StringRef inputName, StringRef input,
                              ArrayRef<std::string> arguments) {
  SmallString<128> folder;
  if (std::error_code failure = sys::fs::createUniqueDirectory("epl", folder))
    return createStringError("cannot make a temporary folder: " +
                             failure.message());
  auto cleanUp = make_scope_exit(
      [&] { std::ignore = sys::fs::remove_directories(folder); });
  std::string source = (folder + "/" + inputName).str();
  std::string output = (folder + "/output").str();
  std::string log = (folder + "/log").str();
  if (Error error = writeToOutput(source, [&](raw_ostream &stream) {
        stream << input;
        return Error::success();
      }))
    return error;

  SmallVector<StringRef> command{tool, source};
  append_range(command, arguments);
  command.append({"-o", output});
  std::string problem;
  int status =
      sys::ExecuteAndWait(tool, command, /*Env=*/std::nullopt,
                          {StringRef(), StringRef(log), StringRef(log)},
                          /*SecondsToWait=*/0, /*MemoryLimit=*/0, &problem);
  if (status == 0)
    return readFile(output);
  std::string said = expectedToOptional(readFile(log)).value_or("");
  return createStringError(task + " with " + tool + " failed: " + problem +
                           StringRef(said).rtrim());
}

} // namespace epl::codegen
