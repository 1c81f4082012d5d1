// What the runtime's .cu files share. The build compiles them to LLVM bitcode,
// and epl-translate links the kernels that a program needs with its own.

#ifndef EPL_RUNTIME_CUDA_KERNELSUPPORT_H
#define EPL_RUNTIME_CUDA_KERNELSUPPORT_H

#include "KernelArguments.h"

#define DEVICE inline __attribute__((device, always_inline))

namespace epl::runtime::cuda {

constexpr float infinity = __builtin_inff();

DEVICE int32_t threadInBlock() { return __nvvm_read_ptx_sreg_tid_x(); }
DEVICE int64_t threadNumber() {
  return int64_t{__nvvm_read_ptx_sreg_ctaid_x()} * blockThreads +
         threadInBlock();
}

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_KERNELSUPPORT_H
