#include "CUDA/Code.h"

#include "Support/Messages.h"

#include <nlohmann/json.hpp>

namespace epl::runtime::cuda {

Code::Code(const ProgramImage &image) {
  nlohmann::json gpu = nlohmann::json::parse(image.manifest).at("gpu");
  auto bytesOf = [&](const nlohmann::json &entry) {
    return std::string(reinterpret_cast<const char *>(image.constants) +
                           entry.at("source").get<size_t>(),
                       entry.at("bytes").get<size_t>());
  };
  for (const nlohmann::json &kernel : gpu.at("kernels"))
    kernels.push_back({kernel.at("name"), kernel.at("threads")});
  for (const nlohmann::json &cubin : gpu.at("cubins"))
    cubins[cubin.at("arch")] = bytesOf(cubin);
  ptx = bytesOf(gpu.at("ptx"));
  ptxArch = gpu.at("ptx").at("arch");
  allowsTf32 = gpu.at("tf32");
  gpu.at("visible_devices").get_to(visibleDevices);
}

const std::string &Code::imageFor(int arch, const std::string &gpuName) const {
  // A cubin runs on the later minor versions of its major one.
  for (int older = arch; older >= arch / 10 * 10; --older)
    if (auto cubin = cubins.find(older); cubin != cubins.end())
      return cubin->second;
  if (arch < ptxArch)
    fail("the GPU (", gpuName, ") is sm_", arch,
         ", but this executable needs sm_", ptxArch, " or later",
         arch < 75 ? "" : concat("; compile with --arch=sm_", arch));
  return ptx;
}

} // namespace epl::runtime::cuda
