// Finds NVIDIA's toolkit, and runs its assembler.

#include "../Host/Backend.h"
#include "Backend.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

using namespace llvm;

namespace epl::codegen::cuda {

static std::vector<std::string> possibleRoots() {
  if (std::optional<std::string> home = sys::Process::GetEnv("CUDA_HOME"))
    return {*home};
  std::vector<std::string> roots;
  for (StringRef tool : {"nvcc", "ptxas"}) {
    SmallString<128> real;
    if (ErrorOr<std::string> path = sys::findProgramByName(tool);
        path && !sys::fs::real_path(*path, real))
      roots.emplace_back(sys::path::parent_path(sys::path::parent_path(real)));
  }
  roots.emplace_back(EPL_CUDA_ROOT);
  return roots;
}

Expected<Toolkit> Toolkit::find() {
  for (const std::string &root : possibleRoots())
    if (Toolkit toolkit(root); sys::fs::can_execute(root + "/bin/ptxas") &&
                               sys::fs::exists(toolkit.libdevice()))
      return toolkit;
  return createStringError(
      "--target=cuda needs ptxas and libdevice: install the CUDA 13 toolkit "
      "(or conda-forge's cuda-nvcc-tools and cuda-nvvm-tools), and put its bin "
      "folder on the PATH or set CUDA_HOME to it");
}

std::string Toolkit::libdevice() const {
  return root + "/nvvm/libdevice/libdevice.10.bc";
}

Expected<std::string> Toolkit::assemble(StringRef ptx, int arch) const {
  return runTool("assembling", root + "/bin/ptxas", "kernels.ptx", ptx,
                 {"--gpu-name=sm_" + std::to_string(arch)});
}

} // namespace epl::codegen::cuda
