// Links generated code with the runtime, through the C++ compiler's driver.

#include "Backend.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

using namespace llvm;

namespace epl::codegen {

Expected<std::string> link(StringRef object, const CpuOptions &options,
                           bool hasGpu) {
  auto archive = [&](StringRef name) {
    return (options.libraryFolder + "/libepl_" + name + ".a").str();
  };
  // The first archive that defines createDevice decides the device.
  std::vector<std::string> arguments;
  if (hasGpu)
    arguments = {archive("cuda_runtime"), archive("runtime")};
  else
    arguments = {archive("runtime"), archive("cpu_library_calls"), "-ldnnl"};
  arguments.insert(arguments.end(),
                   {"-fuse-ld=lld", "-fopenmp", "-ldl", "-lprotobuf-lite",
                    "-labsl_crc32c", "-labsl_log_internal_check_op",
                    "-labsl_log_internal_message",
                    "-labsl_log_internal_nullguard", "-lz"});
  if (options.shared)
    arguments = {"-shared", "-fuse-ld=lld"};
  // An installation may lie in another environment than the one that built it.
  std::string compiler = EPL_CXX_COMPILER;
  if (!sys::fs::exists(compiler))
    if (auto found = sys::findProgramByName(sys::path::filename(compiler)))
      compiler = *found;
  return runTool("linking", compiler, "program.o", object, arguments);
}

} // namespace epl::codegen
