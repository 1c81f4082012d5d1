// Attention on tensor cores, for 16-bit floats, without scores in memory.
//
// Each warp owns 16 rows, which it keeps in registers, while the block streams
// tiles of the other side's rows through shared memory. The gradient takes two
// kernels, one that owns queries and one that owns keys, so that no sum needs
// atomics.

#include "FusedAttentionWarp.h"

#define KERNEL                                                                 \
  extern "C" __attribute__((global, launch_bounds(blockThreads))) void

using namespace epl::runtime::cuda;

namespace {

/// Divides by nothing that is 0.
DEVICE float shareOf(float total) { return total == 0 ? 1 : 1 / total; }

DEVICE float exponential(float x) {
  return __nvvm_ex2_approx_ftz_f(x * 1.44269504F);
}

/// The mask, the bias and dropout, as one warp sees them in one head. A whole
/// block must construct it.
template <typename Own>
class Mask {
public:
  using Scores = typename Own::Scores;

  DEVICE explicit Mask(const Own &warp)
      : warp(warp), rule(warp.rule),
        firstQuery(firstQueryOf(rule, warp.batch, warp.head)) {
    int32_t firstOwn = pinned(warp.firstOwn);
    int32_t lastOwn = lesser(firstOwn + fusedRows, warp.ownCount) - 1;
    span = {greater(firstOwn + low(), 0),
            lesser(lastOwn + high() + 1, warp.otherCount), false};
    if (rule.keySegments.data)
      trimToSegments(firstOwn, lastOwn);
  }

  /// Scales the matmuls, adds the bias, and hides what must be hidden. A tile
  /// that the mask leaves whole takes neither of the last two branches.
  DEVICE void apply(Scores &scores, int32_t tileStart) const {
    warp.forEachScore([&](int j, int e) { scores[j][e] *= rule.scale; });
    if (rule.bias.data)
      addBias(scores, tileStart);
    int32_t firstOfWarp = warp.ownRow(0) - warp.lane / 4;
    if (tileStart < beginFor(firstOfWarp + 15) ||
        tileStart + Own::tileRows > endFor(firstOfWarp))
      hideBeyondEdges(scores, tileStart);
    if (span.mixesSegments)
      hideOtherSegments(scores, tileStart);
  }

  /// A bit for each score that dropout drops.
  DEVICE uint32_t drawDropped(int32_t tileStart) const {
    uint32_t dropped = 0;
    if (rule.dropBelow == 0)
      return dropped;
    int32_t own = warp.ownRow(0), other = tileStart + warp.column(0, 0);
    uint64_t key = *rule.key, keys = static_cast<uint32_t>(rule.allKeys);
    uint64_t row =
        *warp.template rowOf<int64_t>(rule.positions, 0) * rowsPerHead(rule) +
        firstQuery + (Own::ownsKeys ? other : own);
    uint64_t first = row * keys + (Own::ownsKeys ? own : other);
    uint64_t down = Own::ownsKeys ? 1 : keys, across = Own::ownsKeys ? keys : 1;
    ROLLED (j, Own::tileRows / 8) {
      uint32_t four = 0;
      UNROLLED (e, 4)
        if (isDropped(rule, key, first + e / 2 * 8 * down + e % 2 * across))
          four |= 1U << e;
      dropped |= four << 4 * j;
      first += 8 * across;
    }
    return dropped;
  }

  DEVICE void drop(Scores &values, uint32_t dropped) const {
    if (rule.dropBelow == 0)
      return;
    warp.forEachScore([&](int j, int e) {
      values[j][e] *= (dropped >> (4 * j + e) & 1) != 0 ? 0 : rule.keptGain;
    });
  }

  Span span;

private:
  /// The band, as the other side's row minus the own row.
  DEVICE int32_t low() const {
    return Own::ownsKeys ? -rule.high - firstQuery : rule.low + firstQuery;
  }
  DEVICE int32_t high() const {
    return Own::ownsKeys ? -rule.low - firstQuery : rule.high + firstQuery;
  }
  DEVICE int32_t beginFor(int32_t own) const {
    return greater(span.begin, own + low());
  }
  DEVICE int32_t endFor(int32_t own) const {
    return lesser(span.end, own + high() + 1);
  }

  DEVICE const int64_t *segmentsOf(bool isOfKeys) const {
    return warp.template rowOf<int64_t>(
        isOfKeys ? rule.keySegments : rule.querySegments, 0);
  }

  /// Drops from both ends of the span the rows that are in none of the own
  /// rows' segments.
  DEVICE void trimToSegments(int32_t firstOwn, int32_t lastOwn) {
    struct Bounds {
      int64_t least, most;
    };
    const int64_t *own = segmentsOf(Own::ownsKeys);
    int64_t one = own[lesser(firstOwn + warp.lane, lastOwn)];
    int64_t two = own[lesser(firstOwn + warp.lane + 32, lastOwn)];
    Bounds bounds = combineAcross(
        32, Bounds{lesser(one, two), greater(one, two)},
        [](Bounds x, Bounds y) {
          return Bounds{lesser(x.least, y.least), greater(x.most, y.most)};
        });

    struct Found {
      int32_t begin, end, count;
    };
    auto merge = [](Found x, Found y) {
      return Found{lesser(x.begin, y.begin), greater(x.end, y.end),
                   x.count + y.count};
    };
    const int64_t *other = segmentsOf(!Own::ownsKeys);
    Found found{span.end, span.begin, 0};
    for (int32_t row = span.begin + threadInBlock(); row < span.end;
         row += blockThreads)
      if (int64_t segment = other[row];
          segment >= bounds.least && segment <= bounds.most)
        found = merge(found, {row, row + 1, 1});

    __attribute__((shared)) static Found byWarp[blockThreads / 32];
    found = combineAcross(32, found, merge);
    if (warp.lane == 0)
      byWarp[threadInBlock() / 32] = found;
    __syncthreads();
    found = merge(merge(byWarp[0], byWarp[1]), merge(byWarp[2], byWarp[3]));
    span = {found.begin, found.end,
            bounds.least != bounds.most ||
                found.count != found.end - found.begin};
  }

  DEVICE void hideBeyondEdges(Scores &scores, int32_t tileStart) const {
    int32_t first = tileStart + warp.column(0, 0);
    int32_t firstOwn = warp.ownRow(0);
    warp.forEachScore([&](int j, int e) {
      int32_t own = firstOwn + e / 2 * 8, across = 8 * j + e % 2;
      if (across < beginFor(own) - first || across >= endFor(own) - first)
        scores[j][e] = -infinity;
    });
  }

  DEVICE void hideOtherSegments(Scores &scores, int32_t tileStart) const {
    const int64_t *own = segmentsOf(Own::ownsKeys),
                  *other = segmentsOf(!Own::ownsKeys);
    int64_t segments[2];
    UNROLLED (half, 2)
      segments[half] = own[lesser(warp.ownRow(half), warp.ownCount - 1)];
    uint32_t hidden = 0;
    ROLLED (j, Own::tileRows / 8)
      UNROLLED (e, 4)
        if (segments[e / 2] !=
            other[lesser(tileStart + warp.column(j, e), warp.otherCount - 1)])
          hidden |= 1U << (4 * j + e);
    warp.forEachScore([&](int j, int e) {
      if ((hidden >> (4 * j + e) & 1) != 0)
        scores[j][e] = -infinity;
    });
  }

  DEVICE void addBias(Scores &scores, int32_t tileStart) const {
    int32_t own = warp.ownRow(0), other = pinned(tileStart + warp.column(0, 0));
    int64_t down = Own::ownsKeys ? 1 : rule.bias.rowStride;
    int64_t across = Own::ownsKeys ? rule.bias.rowStride : 1;
    const float *first =
        warp.template rowOf<float>(rule.bias, 0) + own * down + other * across;
    UNROLLED (j, Own::tileRows / 8) {
      UNROLLED (e, 4)
        if (own + e / 2 * 8 < warp.ownCount &&
            other + 8 * j + e % 2 < warp.otherCount)
          scores[j][e] += first[e / 2 * 8 * down + e % 2 * across];
      first += 8 * across;
    }
  }

  const Own &warp;
  const ScoreRule &rule;
  int32_t firstQuery;
};

/// Each row keeps its largest score so far, and rescales its sums as that
/// grows.
template <typename Element, int width>
DEVICE void attend(const FusedArguments &a) {
  using Own = Warp<Element, width, FusedKernel::Attend>;
  Own warp(a);
  Mask<Own> mask(warp);
  typename Own::Factor queries;
  warp.load(queries, a.q, a.keyWidth);
  typename Own::Sums out{};
  float most[2] = {-infinity, -infinity}, total[2] = {};
  // A row with every key hidden then gives zeros, and an lse of 0.
  auto finite = [](float x) { return x == -infinity ? 0 : x; };

  warp.stream(mask.span, a.k, a.v, [&](int32_t start, auto keys, auto values) {
    typename Own::Scores scores;
    warp.multiplyAcross(scores, queries, keys);
    mask.apply(scores, start);
    float grown[2] = {most[0], most[1]};
    warp.forEachScore([&](int j, int e) {
      grown[e / 2] = __builtin_fmaxf(grown[e / 2], scores[j][e]);
    });
    UNROLLED (half, 2) {
      grown[half] = maxAcross(4, grown[half]);
      float decay = exponential(most[half] - finite(grown[half]));
      most[half] = grown[half];
      total[half] *= decay;
      UNROLLED (j, Own::partWidth / 8)
        UNROLLED (e, 2)
          out[j][2 * half + e] *= decay;
    }
    warp.forEachScore([&](int j, int e) {
      scores[j][e] = exponential(scores[j][e] - finite(most[e / 2]));
      total[e / 2] += scores[j][e];
    });
    mask.drop(scores, mask.drawDropped(start));
    warp.addWeighted(out, scores, values);
  });

  UNROLLED (half, 2) {
    float share = shareOf(sumAcross(4, total[half]));
    warp.store(a.out, a.valueWidth, out, half, share);
    if (warp.lane % 4 == 0 && warp.ownRow(half) < warp.ownCount)
      *warp.template rowOf<float>(a.rule.lse, warp.ownRow(half)) =
          finite(most[half]) - __nv_logf(share);
  }
}

/// It also leaves each query's summary for `keyGrad`.
template <typename Element, int width>
DEVICE void queryGrad(const FusedArguments &a) {
  using Own = Warp<Element, width, FusedKernel::QueryGrad>;
  Own warp(a);
  Mask<Own> mask(warp);
  typename Own::Factor queries, outGrads, outs;
  warp.load(outGrads, a.outGrad, a.valueWidth);
  warp.load(outs, a.out, a.valueWidth);
  float overlap[2] = {}, total[2] = {}, lse[2] = {};
  UNROLLED (k, width / 16)
    UNROLLED (i, 4)
      UNROLLED (half, 2)
        overlap[i % 2] +=
            Own::unpack(outs[k][i], half) * Own::unpack(outGrads[k][i], half);
  UNROLLED (half, 2) {
    overlap[half] = sumAcross(4, overlap[half]);
    if (warp.ownRow(half) < warp.ownCount)
      lse[half] = *warp.template rowOf<float>(a.rule.lse, warp.ownRow(half));
  }

  warp.load(queries, a.q, a.keyWidth);
  typename Own::Sums grads{};
  warp.stream(mask.span, a.k, a.v, [&](int32_t start, auto keys, auto values) {
    typename Own::Scores scores, scoreGrads;
    warp.multiplyAcross(scores, queries, keys);
    mask.apply(scores, start);
    warp.multiplyAcross(scoreGrads, outGrads, values);
    mask.drop(scoreGrads, mask.drawDropped(start));
    warp.forEachScore([&](int j, int e) {
      float probability = exponential(scores[j][e] - lse[e / 2]);
      total[e / 2] += probability;
      scoreGrads[j][e] = probability * (scoreGrads[j][e] - overlap[e / 2]);
    });
    warp.addWeighted(grads, scoreGrads, keys);
  });

  UNROLLED (half, 2) {
    // A row sums to 1, unless a huge bias has rounded the logarithm out of lse.
    float share = shareOf(sumAcross(4, total[half]));
    warp.store(a.qGrad, a.keyWidth, grads, half, share * a.rule.scale);
    if (warp.lane % 4 == 0 && warp.firstColumn == 0)
      warp.summaryOf(warp.ownRow(half)) =
          warp.ownRow(half) < warp.ownCount
              ? RowSummary{lse[half], overlap[half], share}
              : RowSummary{};
  }
}

/// It sums over the heads of the query that share its keys, in their order.
template <typename Element, int width>
DEVICE void keyGrad(const FusedArguments &a) {
  using Own = Warp<Element, width, FusedKernel::KeyGrad>;
  Own warp(a);
  typename Own::Factor keys, values;
  warp.load(keys, a.k, a.keyWidth);
  warp.load(values, a.v, a.valueWidth);
  typename Own::Sums keyGrads{}, valueGrads{};
  while (true) {
    Mask<Own> mask(warp);
    warp.stream(
        mask.span, a.q, a.outGrad,
        [&](int32_t start, auto queries, auto outGrads) {
          uint32_t dropped = mask.drawDropped(start);
          typename Own::Scores scores, scoreGrads;
          warp.multiplyAcross(scores, keys, queries);
          mask.apply(scores, start);
          warp.multiplyAcross(scoreGrads, values, outGrads);
          mask.drop(scoreGrads, dropped);
          const RowSummary *rows = &warp.summaryOf(start + warp.column(0, 0));
          warp.forEachScore([&](int j, int e) {
            RowSummary row = rows[8 * j + e % 2];
            scores[j][e] = exponential(scores[j][e] - row.lse) * row.share;
            scoreGrads[j][e] = scores[j][e] * (scoreGrads[j][e] - row.overlap);
          });
          warp.addWeighted(keyGrads, scoreGrads, queries);
          mask.drop(scores, dropped);
          warp.addWeighted(valueGrads, scores, outGrads);
        });
    if (static_cast<uint32_t>(warp.head + 1) % a.group == 0)
      break;
    ++warp.head;
    __syncthreads(); // The next head overwrites shared memory.
  }
  UNROLLED (half, 2) {
    warp.store(a.kGrad, a.keyWidth, keyGrads, half, a.rule.scale);
    warp.store(a.vGrad, a.valueWidth, valueGrads, half, 1);
  }
}

} // namespace

#define KERNELS_OF(name, Element, width)                                       \
  KERNEL eplAttend_##name##x##width(FusedArguments a) {                        \
    attend<Element, width>(a);                                                 \
  }                                                                            \
  KERNEL eplQueryGrad_##name##x##width(FusedArguments a) {                     \
    queryGrad<Element, width>(a);                                              \
  }                                                                            \
  KERNEL eplKeyGrad_##name##x##width(FusedArguments a) {                       \
    keyGrad<Element, width>(a);                                                \
  }
#define KERNELS(width)                                                         \
  KERNELS_OF(f16, _Float16, width) KERNELS_OF(bf16, __bf16, width)

// One line for each of attention::fusedWidths.
KERNELS(32)
KERNELS(64)
KERNELS(96)
KERNELS(128)
KERNELS(256)
