// Attention on tensor cores, for 16-bit floats, without scores in memory.
//
// Each warp owns 16 rows, which it keeps in registers, while the block streams
// tiles of the other side's rows through shared memory. The gradient takes two
// kernels, one that owns queries and one that owns keys, so that no sum needs
// atomics.
//
// The layouts are those of the PTX manual's mma.m16n8k16. With g = lane / 4 and
// t = lane % 4, a thread holds columns 2t and 2t + 1 of rows g and g + 8 in
// each part of 16 rows by 8 columns.

#include "KernelSupport.h"

#include <type_traits>

#define KERNEL                                                                 \
  extern "C" __attribute__((global, launch_bounds(blockThreads))) void
#define UNROLLED(name, count)                                                  \
  _Pragma("unroll") for (int name = 0; name < (count); ++name)

using namespace epl::runtime::cuda;

namespace {

/// A warp's 16 rows of f32. Element [j][e] of a thread is in its row `e / 2`.
template <int columns>
using Sums = float[columns / 8][4];

/// Divides by nothing that is 0.
DEVICE float shareOf(float total) { return total == 0 ? 1 : 1 / total; }

DEVICE float exponential(float x) {
  return __nvvm_ex2_approx_ftz_f(x * 1.44269504F);
}

template <typename Element, int width, bool ownsKeys>
class Warp {
public:
  static constexpr int tileRows = 4096 / width;
  /// The same 16 rows as pairs of 16-bit floats: the A of a matmul.
  using Factor = uint32_t[width / 16][4];
  using Scores = Sums<tileRows>;
  /// The padding spreads the rows of a load over all banks.
  using Tile = Element[tileRows][width + 8];

  DEVICE explicit Warp(const FusedArguments &a)
      : a(a), rule(a.rule), lane(threadInBlock() % 32),
        ownCount(ownsKeys ? rule.allKeys : rule.allRows),
        otherCount(ownsKeys ? rule.allRows : rule.allKeys) {
    uint32_t blocks = (ownCount + fusedRows - 1) / fusedRows;
    uint32_t block = __nvvm_read_ptx_sreg_ctaid_x();
    pair = block / blocks;
    batch = pair / rule.heads;
    head = pair % rule.heads;
    // Under a causal mask, the blocks with the most work then start first.
    firstOwn =
        fusedRows * (ownsKeys ? block % blocks : blocks - 1 - block % blocks);
    firstRow = firstOwn + threadInBlock() / 32 * 16 + lane / 4;
  }

  DEVICE int32_t ownRow(int half) const { return firstRow + 8 * half; }
  DEVICE int32_t column(int j, int e) const {
    return 8 * j + lane % 4 * 2 + e % 2;
  }

  template <typename T>
  DEVICE T *rowOf(const Rows &rows, int32_t row) const {
    return static_cast<T *>(rows.data) + offsetIn(rows, batch, head, row);
  }

  DEVICE RowSummary &summaryOf(int32_t query) const {
    int32_t padded = (rule.allRows + fusedRows - 1) / fusedRows * fusedRows;
    return a.summaries[int64_t{pair} * padded + query];
  }

  /// Rows past the end repeat the last.
  DEVICE void load(Factor &factor, const Rows &rows) const {
    UNROLLED (half, 2) {
      auto *row = rowOf<Element>(rows, lesser(ownRow(half), ownCount - 1));
      UNROLLED (j, width / 8)
        factor[j / 2][j % 2 * 2 + half] =
            *reinterpret_cast<uint32_t *>(row + column(j, 0));
    }
  }

  DEVICE void store(const Rows &rows, const Sums<width> &sums, int half,
                    float factor) const {
    if (ownRow(half) >= ownCount)
      return;
    auto *row = rowOf<Element>(rows, ownRow(half));
    UNROLLED (j, width / 8)
      *reinterpret_cast<uint32_t *>(row + column(j, 0)) =
          pack(sums[j][2 * half] * factor, sums[j][2 * half + 1] * factor);
  }

  /// Calls `visit` with the first row of each pair of tiles that is not all
  /// hidden, while the next pair is on its way.
  template <typename Visit>
  DEVICE void stream(const Rows &first, const Rows &second, Visit visit) const {
    __attribute__((shared, aligned(16))) static Tile tiles[2][2];
    int32_t start = rule.causal && ownsKeys ? firstOwn : 0;
    int32_t end = rule.causal && !ownsKeys
                      ? lesser(otherCount, firstOwn + fusedRows)
                      : otherCount;
    auto fetch = [&](int32_t row, int side) {
      if (row < end) {
        startCopy(tiles[side][0], first, row);
        startCopy(tiles[side][1], second, row);
      }
    };
    fetch(start, 0);
    for (int32_t row = start, side = 0; row < end; row += tileRows, side ^= 1) {
      asm volatile("cp.async.wait_all;" ::: "memory");
      __syncthreads();
      fetch(row + tileRows, side ^ 1);
      visit(row, tiles[side][0], tiles[side][1]);
    }
  }

  /// scores = factor tile^T
  DEVICE void multiplyAcross(Scores &scores, const Factor &factor,
                             const Tile &tile) const {
    UNROLLED (j, tileRows / 8) {
      UNROLLED (e, 4)
        scores[j][e] = 0;
      UNROLLED (k, width / 32) {
        uint32_t b[4];
        loadMatrices<false>(b, &tile[8 * j + lane % 8][32 * k + lane / 8 * 8]);
        multiplyAdd(scores[j], factor[2 * k], b[0], b[1]);
        multiplyAdd(scores[j], factor[2 * k + 1], b[2], b[3]);
      }
    }
  }

  /// sums += weights tile
  DEVICE void addWeighted(Sums<width> &sums, const Scores &weights,
                          const Tile &tile) const {
    UNROLLED (k, tileRows / 16) {
      uint32_t factor[4];
      UNROLLED (i, 4) {
        const float *two = &weights[2 * k + i / 2][i % 2 * 2];
        factor[i] = pack(two[0], two[1]);
      }
      UNROLLED (j, width / 16) {
        uint32_t b[4];
        loadMatrices<true>(b,
                           &tile[16 * k + lane % 16][16 * j + lane / 16 * 8]);
        multiplyAdd(sums[2 * j], factor, b[0], b[1]);
        multiplyAdd(sums[2 * j + 1], factor, b[2], b[3]);
      }
    }
  }

  /// Calls `visit` with the place, the query and the key of each score.
  template <typename Visit>
  DEVICE void forEachScore(int32_t tileStart, Visit visit) const {
    UNROLLED (j, tileRows / 8)
      UNROLLED (e, 4) {
        int32_t own = ownRow(e / 2), other = tileStart + column(j, e);
        visit(j, e, ownsKeys ? other : own, ownsKeys ? own : other);
      }
  }

  /// Scales the matmuls, adds the bias, and hides what must be hidden.
  DEVICE void applyRule(Scores &scores, int32_t tileStart) const {
    forEachScore(tileStart,
                 [&](int j, int e, int, int) { scores[j][e] *= rule.scale; });
    if (rule.bias.data)
      forEachScore(tileStart, [&](int j, int e, int32_t query, int32_t key) {
        if (query < rule.allRows && key < rule.allKeys)
          scores[j][e] += rowOf<float>(rule.bias, query)[key];
      });
    bool isOnDiagonal =
        rule.causal && tileStart / fusedRows * fusedRows == firstOwn;
    if (isOnDiagonal || tileStart + tileRows > otherCount)
      forEachScore(tileStart, [&](int j, int e, int32_t query, int32_t key) {
        if ((ownsKeys ? query : key) >= otherCount ||
            (rule.causal && key > query))
          scores[j][e] = -infinity;
      });
  }

  /// A bit for each score that dropout drops.
  DEVICE uint32_t drawDropped(int32_t tileStart) const {
    uint32_t dropped = 0;
    if (rule.dropout == 0)
      return dropped;
    uint64_t first = *rowOf<int64_t>(rule.positions, 0) * rule.allRows;
    forEachScore(tileStart, [&](int j, int e, int32_t query, int32_t key) {
      uint64_t position = (first + query) * rule.allKeys + key;
      if (keptShare(*rule.key, position, rule.dropout) == 0)
        dropped |= 1U << (4 * j + e);
    });
    return dropped;
  }

  DEVICE void drop(Scores &values, uint32_t dropped) const {
    if (rule.dropout == 0)
      return;
    float share = 1 / (1 - rule.dropout);
    UNROLLED (j, tileRows / 8)
      UNROLLED (e, 4)
        values[j][e] *= (dropped >> (4 * j + e) & 1) != 0 ? 0 : share;
  }

  static DEVICE float unpack(uint32_t pair, int half) {
    return __builtin_bit_cast(Element,
                              static_cast<uint16_t>(pair >> 16 * half));
  }

  const FusedArguments &a;
  const ScoreRule &rule;
  const int32_t lane, ownCount, otherCount;

private:
  static constexpr bool isHalf = std::is_same_v<Element, _Float16>;

  static DEVICE int32_t lesser(int32_t x, int32_t y) { return x < y ? x : y; }

  static DEVICE auto *inShared(const Element *address) {
    return (const __attribute__((address_space(3))) void *)address;
  }

  static DEVICE uint32_t pack(float low, float high) {
    uint32_t pair;
    if constexpr (isHalf)
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
  }

  /// Rows past the end repeat the last.
  DEVICE void startCopy(Tile &tile, const Rows &rows, int32_t start) const {
    constexpr int perRow = width / 8, rowsAtOnce = blockThreads / perRow;
    UNROLLED (round, tileRows / rowsAtOnce) {
      int32_t row = round * rowsAtOnce + threadInBlock() / perRow;
      int32_t at = threadInBlock() % perRow * 8;
      asm volatile(
          "cp.async.cg.shared.global [%0], [%1], 16;"
          :
          : "l"(inShared(&tile[row][at])),
            "l"(rowOf<Element>(rows, lesser(start + row, otherCount - 1)) + at)
          : "memory");
    }
  }

  /// Four matrices of 8 by 8. Lane i names row i % 8 of matrix i / 8.
  template <bool transposes>
  static DEVICE void loadMatrices(uint32_t (&b)[4], const Element *row) {
#define LOAD_MATRICES(modifier)                                                \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier                        \
               ".shared.b16 {%0, %1, %2, %3}, [%4];"                           \
               : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])                \
               : "l"(inShared(row))                                            \
               : "memory")
    if constexpr (transposes)
      LOAD_MATRICES(".trans");
    else
      LOAD_MATRICES("");
  }

  static DEVICE void multiplyAdd(float (&c)[4], const uint32_t (&a)[4],
                                 uint32_t b0, uint32_t b1) {
#define MULTIPLY_ADD(type)                                                     \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "  \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "                \
               "{%0, %1, %2, %3};"                                             \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (isHalf)
      MULTIPLY_ADD("f16");
    else
      MULTIPLY_ADD("bf16");
  }

  /// `pair` counts through the batch and its heads.
  uint32_t pair;
  int32_t batch, head, firstOwn, firstRow;
};

/// Each row keeps its largest score so far, and rescales its sums as that
/// grows.
template <typename Element, int width>
DEVICE void attend(const FusedArguments &a) {
  using Own = Warp<Element, width, /*ownsKeys=*/false>;
  Own warp(a);
  typename Own::Factor queries;
  warp.load(queries, a.q);
  Sums<width> out{};
  float most[2] = {-infinity, -infinity}, total[2] = {};
  // A row with every key hidden then gives zeros, and an lse of 0.
  auto finite = [](float x) { return x == -infinity ? 0 : x; };

  warp.stream(a.k, a.v, [&](int32_t start, auto &keys, auto &values) {
    typename Own::Scores scores;
    warp.multiplyAcross(scores, queries, keys);
    warp.applyRule(scores, start);
    float grown[2] = {most[0], most[1]};
    warp.forEachScore(start, [&](int j, int e, int, int) {
      grown[e / 2] = __builtin_fmaxf(grown[e / 2], scores[j][e]);
    });
    UNROLLED (half, 2) {
      grown[half] = maxAcross(4, grown[half]);
      float decay = exponential(most[half] - finite(grown[half]));
      most[half] = grown[half];
      total[half] *= decay;
      UNROLLED (j, width / 8)
        UNROLLED (e, 2)
          out[j][2 * half + e] *= decay;
    }
    warp.forEachScore(start, [&](int j, int e, int, int) {
      scores[j][e] = exponential(scores[j][e] - finite(most[e / 2]));
      total[e / 2] += scores[j][e];
    });
    warp.drop(scores, warp.drawDropped(start));
    warp.addWeighted(out, scores, values);
  });

  UNROLLED (half, 2) {
    float share = shareOf(sumAcross(4, total[half]));
    warp.store(a.out, out, half, share);
    if (warp.lane % 4 == 0 && warp.ownRow(half) < warp.ownCount)
      *warp.template rowOf<float>(a.rule.lse, warp.ownRow(half)) =
          finite(most[half]) - __nv_logf(share);
  }
}

/// It also leaves each query's summary for `keyGrad`.
template <typename Element, int width>
DEVICE void queryGrad(const FusedArguments &a) {
  using Own = Warp<Element, width, /*ownsKeys=*/false>;
  Own warp(a);
  typename Own::Factor queries, outGrads, outs;
  warp.load(queries, a.q);
  warp.load(outGrads, a.outGrad);
  warp.load(outs, a.out);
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

  Sums<width> grads{};
  warp.stream(a.k, a.v, [&](int32_t start, auto &keys, auto &values) {
    typename Own::Scores scores, scoreGrads;
    warp.multiplyAcross(scores, queries, keys);
    warp.applyRule(scores, start);
    warp.multiplyAcross(scoreGrads, outGrads, values);
    warp.drop(scoreGrads, warp.drawDropped(start));
    warp.forEachScore(start, [&](int j, int e, int, int) {
      float probability = exponential(scores[j][e] - lse[e / 2]);
      total[e / 2] += probability;
      scoreGrads[j][e] = probability * (scoreGrads[j][e] - overlap[e / 2]);
    });
    warp.addWeighted(grads, scoreGrads, keys);
  });

  UNROLLED (half, 2) {
    // A row sums to 1, unless a huge bias has rounded the logarithm out of lse.
    float share = shareOf(sumAcross(4, total[half]));
    warp.store(a.qGrad, grads, half, share * a.rule.scale);
    if (warp.lane % 4 == 0)
      warp.summaryOf(warp.ownRow(half)) =
          warp.ownRow(half) < warp.ownCount
              ? RowSummary{lse[half], overlap[half], share}
              : RowSummary{};
  }
}

template <typename Element, int width>
DEVICE void keyGrad(const FusedArguments &a) {
  using Own = Warp<Element, width, /*ownsKeys=*/true>;
  Own warp(a);
  typename Own::Factor keys, values;
  warp.load(keys, a.k);
  warp.load(values, a.v);
  Sums<width> keyGrads{}, valueGrads{};
  warp.stream(
      a.q, a.outGrad, [&](int32_t start, auto &queries, auto &outGrads) {
        uint32_t dropped = warp.drawDropped(start);
        typename Own::Scores scores, scoreGrads;
        warp.multiplyAcross(scores, keys, queries);
        warp.applyRule(scores, start);
        warp.multiplyAcross(scoreGrads, values, outGrads);
        warp.drop(scoreGrads, dropped);
        warp.forEachScore(start, [&](int j, int e, int32_t query, int) {
          RowSummary row = warp.summaryOf(query);
          scores[j][e] = exponential(scores[j][e] - row.lse) * row.share;
          scoreGrads[j][e] = scores[j][e] * (scoreGrads[j][e] - row.overlap);
        });
        warp.addWeighted(keyGrads, scoreGrads, queries);
        warp.drop(scores, dropped);
        warp.addWeighted(valueGrads, scores, outGrads);
      });
  UNROLLED (half, 2) {
    warp.store(a.kGrad, keyGrads, half, a.rule.scale);
    warp.store(a.vGrad, valueGrads, half, 1);
  }
}

} // namespace

#define KERNELS(name, Element, width)                                          \
  KERNEL eplAttend_##name##x##width(FusedArguments a) {                        \
    attend<Element, width>(a);                                                 \
  }                                                                            \
  KERNEL eplQueryGrad_##name##x##width(FusedArguments a) {                     \
    queryGrad<Element, width>(a);                                              \
  }                                                                            \
  KERNEL eplKeyGrad_##name##x##width(FusedArguments a) {                       \
    keyGrad<Element, width>(a);                                                \
  }

KERNELS(f16, _Float16, 64)
KERNELS(f16, _Float16, 128)
KERNELS(bf16, __bf16, 64)
KERNELS(bf16, __bf16, 128)
