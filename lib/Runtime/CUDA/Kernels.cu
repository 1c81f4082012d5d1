// The runtime's small kernels: scalars, checks and copies.

#include "KernelSupport.h"

// Told that one block at a time will do, ptxas does not spill to fit more.
#define KERNEL                                                                 \
  extern "C" __attribute__((global, launch_bounds(blockThreads, 1))) void

using namespace epl::runtime::cuda;

DEVICE float load(Floats from, int64_t at) {
  if (from.type == FloatType::F32)
    return static_cast<const float *>(from.data)[at];
  if (from.type == FloatType::F16)
    return static_cast<const _Float16 *>(from.data)[at];
  return static_cast<const __bf16 *>(from.data)[at];
}

DEVICE void store(Floats to, int64_t at, float value) {
  if (to.type == FloatType::F32)
    static_cast<float *>(to.data)[at] = value;
  else if (to.type == FloatType::F16)
    static_cast<_Float16 *>(to.data)[at] = static_cast<_Float16>(value);
  else
    static_cast<__bf16 *>(to.data)[at] = static_cast<__bf16>(value);
}

KERNEL eplStore(StoreArguments a) {
  if (threadNumber() != 0)
    return;
  if (a.bytes == 4)
    *static_cast<uint32_t *>(a.target) = static_cast<uint32_t>(*a.bits);
  else
    *static_cast<uint64_t *>(a.target) = *a.bits;
}

KERNEL eplCheckIndices(CheckArguments a) {
  int64_t at = threadNumber();
  if (at >= a.count)
    return;
  int64_t value = a.isI64 ? static_cast<const int64_t *>(a.indices)[at]
                          : static_cast<const int32_t *>(a.indices)[at];
  if (int32_t none = 0;
      (value < 0 || value >= a.limit) &&
      __atomic_compare_exchange_n(&a.record->check, &none, a.check, false,
                                  __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    a.record->value = value;
}

KERNEL eplCopy(CopyArguments a) {
  int64_t rest = threadNumber(), from = 0, to = 0;
  if (rest >= a.count)
    return;
#pragma unroll
  for (int dim = maxCopyDims - 1; dim >= 0; --dim) {
    from += rest % a.shape[dim] * a.sourceStrides[dim];
    to += rest % a.shape[dim] * a.targetStrides[dim];
    rest /= a.shape[dim];
  }
  store(a.target, to, load(a.source, from));
}
