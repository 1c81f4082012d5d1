// What the runtime's .cu files share. The build compiles them to LLVM bitcode,
// and epl-translate links the kernels that a program needs with its own.

#ifndef EPL_RUNTIME_CUDA_KERNELSUPPORT_H
#define EPL_RUNTIME_CUDA_KERNELSUPPORT_H

#include "KernelArguments.h"
#include "epl/Support/Random.h"

#define DEVICE inline __attribute__((device, always_inline))

extern "C" __attribute__((device)) float __nv_expf(float);
extern "C" __attribute__((device)) float __nv_logf(float);

namespace epl::runtime::cuda {

constexpr float infinity = __builtin_inff();

DEVICE int32_t threadInBlock() { return __nvvm_read_ptx_sreg_tid_x(); }
DEVICE int64_t threadNumber() {
  return int64_t{__nvvm_read_ptx_sreg_ctaid_x()} * blockThreads +
         threadInBlock();
}

DEVICE int64_t offsetIn(const Rows &rows, int32_t batch, int32_t head,
                        int32_t row) {
  return batch * rows.batchStride + head * rows.headStride +
         row * rows.rowStride;
}

/// What dropout multiplies one of attention's probabilities by.
DEVICE float keptShare(uint64_t key, uint64_t position, float dropout) {
  return random::uniformAt(key, position) >= dropout ? 1 / (1 - dropout) : 0;
}

// Over `team` neighbouring threads. A whole warp must call these.

DEVICE float sumAcross(int32_t team, float value) {
  for (int32_t bit = 1; bit < team; bit *= 2)
    value += __nvvm_shfl_sync_bfly_f32(~0U, value, bit, 31);
  return value;
}

DEVICE float maxAcross(int32_t team, float value) {
  for (int32_t bit = 1; bit < team; bit *= 2)
    value =
        __builtin_fmaxf(value, __nvvm_shfl_sync_bfly_f32(~0U, value, bit, 31));
  return value;
}

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_KERNELSUPPORT_H
