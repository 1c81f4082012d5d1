// What the kernels of the .cu files take. Both the host and the GPU read this.

#ifndef EPL_RUNTIME_CUDA_KERNELARGUMENTS_H
#define EPL_RUNTIME_CUDA_KERNELARGUMENTS_H

#include <cstdint>

namespace epl::runtime::cuda {

inline constexpr int blockThreads = 128;

enum class FloatType : int32_t { F32, F16, BF16 };

struct Floats {
  void *data;
  FloatType type;
};

/// Four bytes or eight.
struct StoreArguments {
  void *target;
  const uint64_t *bits;
  int32_t bytes;
};

/// The first check that failed. Checks count from 1.
struct BadIndexRecord {
  int32_t check;
  int64_t value;
};

struct CheckArguments {
  const void *indices;
  int64_t count, limit;
  bool isI64;
  int32_t check;
  BadIndexRecord *record;
};

inline constexpr int maxCopyDims = 5;

/// The last dimension goes across threads.
struct CopyArguments {
  Floats source, target;
  int64_t count;
  int64_t shape[maxCopyDims];
  int64_t sourceStrides[maxCopyDims], targetStrides[maxCopyDims];
};

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_KERNELARGUMENTS_H
