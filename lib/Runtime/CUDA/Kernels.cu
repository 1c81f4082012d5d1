// The runtime's small kernels: scalars, checks, copies, pooling and softmax.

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

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

/// One thread's part in a row of scores. Threads past the last row have no
/// keys, but still join their warp's shuffles.
struct ScoreRow {
  DEVICE explicit ScoreRow(const ScoreArguments &a) : a(a), rule(a.rule) {
    int64_t number = threadNumber() >> __builtin_ctz(a.team);
    member = threadInBlock() & (a.team - 1);
    isReal = number < a.rowCount;
    auto row = static_cast<uint32_t>(isReal ? number : 0);
    start = int64_t{row} * a.pitch;
    query = a.firstRow + row % a.rows;
    head = row / a.rows % rule.heads;
    batch = row / a.rows / rule.heads;
    keys = isReal ? a.keys : 0;
    visible = rule.causal && query < keys ? query + 1 : keys;
    bias = in<float>(rule.bias);
    if (rule.dropout > 0) {
      firstDraw =
          (*in<int64_t>(rule.positions) * rule.allRows + query) * rule.allKeys;
      key = *rule.key;
    }
  }

  template <typename T>
  DEVICE T *in(const Rows &rows) const {
    return static_cast<T *>(rows.data) + offsetIn(rows, batch, head, query);
  }

  DEVICE float score(int32_t j) const {
    return a.scores[start + j] * rule.scale + (rule.bias.data ? bias[j] : 0);
  }

  DEVICE float kept(int32_t j) const {
    return rule.dropout == 0 ? 1 : keptShare(key, firstDraw + j, rule.dropout);
  }

  /// The sum of the row's exponentials, or 1 if every key is hidden.
  DEVICE float total(float shift) const {
    float sum = 0;
    for (int32_t j = member; j < visible; j += a.team)
      sum += __nv_expf(score(j) - shift);
    sum = sumAcross(a.team, sum);
    return sum == 0 ? 1 : sum;
  }

  const ScoreArguments &a;
  const ScoreRule &rule;
  bool isReal;
  int32_t member, batch, head, query, keys, visible;
  int64_t start;
  const float *bias;
  uint64_t firstDraw = 0, key = 0;
};

template <typename Element>
DEVICE void softmax(const ScoreArguments &a) {
  ScoreRow row(a);
  float most = -infinity;
  for (int32_t j = row.member; j < row.visible; j += a.team)
    most = __builtin_fmaxf(most, row.score(j));
  most = maxAcross(a.team, most);
  // A row with every key hidden then gives zeros, and an lse of 0.
  most = most == -infinity ? 0 : most;
  float total = row.total(most), share = 1 / total;

  Element *probabilities = static_cast<Element *>(a.probabilities) + row.start;
  for (int32_t j = row.member; j < row.keys; j += a.team)
    probabilities[j] = static_cast<Element>(
        j < row.visible ? __nv_expf(row.score(j) - most) * share * row.kept(j)
                        : 0);
  if (row.isReal && row.member == 0)
    *row.in<float>(a.rule.lse) = most + __nv_logf(total);
}

template <typename Element>
DEVICE void softmaxGrad(const ScoreArguments &a) {
  ScoreRow row(a);
  float overlap = 0, lse = *row.in<float>(a.rule.lse);
  for (int32_t e = row.member; e < a.width; e += a.team)
    overlap += static_cast<float>(row.in<Element>(a.out)[e]) *
               static_cast<float>(row.in<Element>(a.outGrad)[e]);
  overlap = sumAcross(a.team, overlap);
  // A row sums to 1, unless a huge bias has rounded the logarithm out of lse.
  float share = a.rule.bias.data ? 1 / row.total(lse) : 1;

  Element *probabilities = static_cast<Element *>(a.probabilities) + row.start;
  Element *grads = static_cast<Element *>(a.scoreGrads) + row.start;
  for (int32_t j = row.member; j < row.keys; j += a.team) {
    float probability =
        j < row.visible ? __nv_expf(row.score(j) - lse) * share : 0;
    float kept = row.kept(j);
    float grad = a.probabilityGrads[row.start + j] * kept - overlap;
    probabilities[j] = static_cast<Element>(probability * kept);
    grads[j] = static_cast<Element>(probability * grad * a.rule.scale);
  }
}

KERNEL eplSoftmax_f32(ScoreArguments a) { softmax<float>(a); }
KERNEL eplSoftmax_f16(ScoreArguments a) { softmax<_Float16>(a); }
KERNEL eplSoftmax_bf16(ScoreArguments a) { softmax<__bf16>(a); }
KERNEL eplSoftmaxGrad_f32(ScoreArguments a) { softmaxGrad<float>(a); }
KERNEL eplSoftmaxGrad_f16(ScoreArguments a) { softmaxGrad<_Float16>(a); }
KERNEL eplSoftmaxGrad_bf16(ScoreArguments a) { softmaxGrad<__bf16>(a); }
