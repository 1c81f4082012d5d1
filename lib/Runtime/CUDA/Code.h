// The part of a program that only a GPU needs. See docs/program-format.md.

#ifndef EPL_RUNTIME_CUDA_CODE_H
#define EPL_RUNTIME_CUDA_CODE_H

#include "epl/Runtime/Program.h"

namespace epl::runtime::cuda {

struct Code {
  explicit Code(const ProgramImage &image);

  /// The cubin for a GPU such as 86, or else the PTX. Fails if neither fits.
  const std::string &imageFor(int arch, const std::string &gpuName) const;

  struct Kernel {
    std::string name;
    /// In a block; 0 for a kernel of the host.
    unsigned threads;
  };
  std::vector<Kernel> kernels;
  std::map<int, std::string> cubins;
  std::string ptx;
  int ptxArch = 0;
  bool allowsTf32 = false;
  /// The GPU of each rank of a host. Empty for 0, 1, 2 and so on.
  std::vector<int> visibleDevices;
};

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_CODE_H
