#include "CUDA/Code.h"

#include "Execution/ManifestParts.h"

namespace epl::runtime::cuda {

Code::Code(const ProgramImage &image) {
  std::optional<schema::Gpu> gpu =
      decodeManifest(nlohmann::json::parse(image.manifest)).gpu;
  if (!gpu)
    fail("this executable has no code for a GPU");
  auto bytesOf = [&](const schema::GpuImage &entry) {
    return std::string(reinterpret_cast<const char *>(image.constants) +
                           entry.source,
                       entry.bytes);
  };
  for (const schema::GpuKernel &kernel : gpu->kernels)
    kernels.push_back({kernel.name, static_cast<unsigned>(kernel.threads)});
  for (const schema::GpuImage &cubin : gpu->cubins)
    cubins[static_cast<int>(cubin.arch)] = bytesOf(cubin);
  ptx = bytesOf(gpu->ptx);
  ptxArch = static_cast<int>(gpu->ptx.arch);
  allowsTf32 = gpu->tf32;
  visibleDevices.assign(gpu->visibleDevices.begin(), gpu->visibleDevices.end());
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
