// Links generated code with the runtime, through the C++ compiler's driver.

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

Expected<std::string> link(StringRef object, StringRef libraryFolder) {
  SmallString<128> folder;
  if (std::error_code failure = sys::fs::createUniqueDirectory("epl", folder))
    return createStringError("cannot make a temporary folder: " +
                             failure.message());
  auto cleanUp = make_scope_exit(
      [&] { std::ignore = sys::fs::remove_directories(folder); });
  std::string input = (folder + "/program.o").str();
  std::string output = (folder + "/program").str();
  std::string log = (folder + "/log").str();
  if (Error error = writeToOutput(input, [&](raw_ostream &stream) {
        stream << object;
        return Error::success();
      }))
    return error;

  std::string runtime = (libraryFolder + "/libepl_runtime.a").str();
  std::string routines = (libraryFolder + "/libepl_cpu_routines.a").str();
  std::string problem;
  int status = sys::ExecuteAndWait(
      EPL_CXX_COMPILER,
      {EPL_CXX_COMPILER, "-fuse-ld=lld", input, runtime, routines, "-fopenmp",
       "-ldnnl", "-ldl", "-lprotobuf-lite", "-labsl_crc32c",
       "-labsl_log_internal_check_op", "-labsl_log_internal_message",
       "-labsl_log_internal_nullguard", "-lz", "-o", output},
      /*Env=*/std::nullopt, {StringRef(), StringRef(log), StringRef(log)},
      /*SecondsToWait=*/0, /*MemoryLimit=*/0, &problem);
  if (status == 0)
    return readFile(output);
  return createStringError(
      "linking with " EPL_CXX_COMPILER " failed: " + problem +
      expectedToOptional(readFile(log)).value_or(""));
}

} // namespace epl::codegen
