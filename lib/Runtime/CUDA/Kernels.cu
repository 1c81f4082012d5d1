// The runtime's small kernels: scalars, checks, copies and pooling.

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

//===----------------------------------------------------------------------===//
// Pooling
//===----------------------------------------------------------------------===//

/// An element of the input or of the output.
struct Pixel {
  int64_t image, channel;
  int32_t at[3];
};

template <int32_t WindowAxis::*size>
DEVICE Pixel pixelAt(const PoolArguments &a, int64_t position) {
  Pixel pixel{0, position % a.channels};
  pixel.image = position / a.channels;
#pragma unroll
  for (int dim = 2; dim >= 0; --dim) {
    pixel.at[dim] = static_cast<int32_t>(pixel.image % (a.axes[dim].*size));
    pixel.image /= a.axes[dim].*size;
  }
  return pixel;
}

template <int32_t WindowAxis::*size>
DEVICE int64_t positionOf(const PoolArguments &a, const Pixel &pixel) {
  int64_t position = pixel.image;
#pragma unroll
  for (int dim = 0; dim < 3; ++dim)
    position = position * (a.axes[dim].*size) + pixel.at[dim];
  return position * a.channels + pixel.channel;
}

/// Visits, in row-major order, the pixels to which `move` takes a pixel for
/// each tap. It gives a negative place for none.
template <int dim = 0, typename Move, typename Visit>
DEVICE void forEachTap(const PoolArguments &a, Pixel pixel, Move move,
                       Visit visit) {
  if constexpr (dim == 3) {
    visit(pixel);
  } else {
    int32_t origin = pixel.at[dim];
#pragma nounroll
    for (int32_t tap = 0; tap < a.axes[dim].taps; ++tap)
      if ((pixel.at[dim] = move(a.axes[dim], origin, tap)) >= 0)
        forEachTap<dim + 1>(a, pixel, move, visit);
  }
}

struct Pooled {
  float value;
  /// Of the maximum, in the image.
  int64_t position;
};

DEVICE Pooled pool(const PoolArguments &a, const Pixel &output) {
  Pooled pooled{a.isMax ? -infinity : 0, -1};
  auto toInput = [](const WindowAxis &axis, int32_t at, int32_t tap) {
    int32_t place = at * axis.stride + tap * axis.dilation - axis.low;
    return place < axis.input ? place : -1;
  };
  forEachTap(a, output, toInput, [&](const Pixel &input) {
    int64_t position = positionOf<&WindowAxis::input>(a, input);
    float value = load(a.image, position);
    if (!a.isMax)
      pooled.value += value;
    else if (pooled.position < 0 || value > pooled.value || value != value)
      pooled = {value, position};
  });
  return pooled;
}

KERNEL eplPool(PoolArguments a) {
  if (int64_t at = threadNumber(); at < a.count)
    store(a.result, at, pool(a, pixelAt<&WindowAxis::output>(a, at)).value);
}

// Each input gathers from the windows that hold it, so sums need no atomics.
KERNEL eplPoolGrad(PoolArguments a) {
  int64_t position = threadNumber();
  if (position >= a.count)
    return;
  auto toOutput = [](const WindowAxis &axis, int32_t at, int32_t tap) {
    int32_t start = at + axis.low - tap * axis.dilation;
    int32_t place = start / axis.stride;
    return start == place * axis.stride && place < axis.output ? place : -1;
  };
  float sum = 0;
  forEachTap(a, pixelAt<&WindowAxis::input>(a, position), toOutput,
             [&](const Pixel &output) {
               if (!a.isMax || pool(a, output).position == position)
                 sum +=
                     load(a.grad, positionOf<&WindowAxis::output>(a, output));
             });
  store(a.result, position, sum);
}
