// The runtime's small kernels: scalars, checks, copies and sorts.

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

/// An integer that ascends as the keys are to be sorted.
DEVICE int64_t keyAt(const SortArguments &a, int64_t at) {
  int64_t key = a.isI64 ? static_cast<const int64_t *>(a.keys)[at]
                        : static_cast<const int32_t *>(a.keys)[at];
  constexpr int64_t magnitudeBits = 0x7fffffff, infinityBits = 0x7f800000;
  if (int64_t magnitude = key & magnitudeBits; a.isFloat)
    key = magnitude > infinityBits ? magnitudeBits
          : key < 0                ? -magnitude
                                   : magnitude;
  return a.descending ? -1 - key : key;
}

KERNEL eplSortRuns(SortArguments a) {
  int64_t at = threadNumber();
  if (at >= a.count)
    return;
  int64_t index = at % a.length, row = at - index,
          first = index / a.run * a.run;
  int64_t key = keyAt(a, at), place = first;
  for (int64_t other = first; other < first + a.run && other < a.length;
       ++other)
    if (int64_t its = keyAt(a, row + other);
        its < key || (its == key && other < index))
      ++place;
  a.to[row + place] = index;
}

// An element moves past those of the other run that come before it.
KERNEL eplMergeRuns(SortArguments a) {
  int64_t at = threadNumber();
  if (at >= a.count)
    return;
  int64_t place = at % a.length, row = at - place;
  int64_t left = place / (2 * a.run) * (2 * a.run), right = left + a.run;
  bool isLeft = place < right;
  int64_t first = isLeft ? right : left, low = first, high = first + a.run;
  if (high > a.length)
    high = a.length;
  int64_t index = a.from[at], key = keyAt(a, row + index);
  while (low < high) {
    int64_t middle = (low + high) / 2,
            its = keyAt(a, row + a.from[row + middle]);
    if (its < key || (its == key && !isLeft))
      low = middle + 1;
    else
      high = middle;
  }
  a.to[row + (isLeft ? place : place - a.run) + low - first] = index;
}

KERNEL eplInvertOrder(SortArguments a) {
  if (int64_t at = threadNumber(); at < a.count)
    a.to[at - at % a.length + a.from[at]] = at % a.length;
}
