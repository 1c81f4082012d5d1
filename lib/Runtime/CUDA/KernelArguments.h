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

/// `from` and `to` hold indices into each row of `length` keys.
struct SortArguments {
  const void *keys;
  bool isFloat, isI64, descending;
  int64_t count, length;
  /// The length of the runs that are to be sorted, or that are merged in pairs.
  int64_t run;
  int64_t *from, *to;
};

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_KERNELARGUMENTS_H
