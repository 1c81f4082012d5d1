// One warp of the fused attention: its rows, the tiles that stream past them,
// and the matmuls between the two.
//
// The layouts are those of the PTX manual's mma.m16n8k16. With g = lane / 4 and
// t = lane % 4, a thread holds columns 2t and 2t + 1 of rows g and g + 8 in
// each part of 16 rows by 8 columns.

#ifndef EPL_RUNTIME_CUDA_FUSEDATTENTIONWARP_H
#define EPL_RUNTIME_CUDA_FUSEDATTENTIONWARP_H

#include "AttentionSupport.h"

#include <type_traits>

#define UNROLLED(name, count)                                                  \
  _Pragma("unroll") for (int name = 0; name < (count); ++name)

// For loops that would take too many registers if they were unrolled.
#define ROLLED(name, count)                                                    \
  _Pragma("nounroll") for (int name = 0; name < (count); ++name)

namespace epl::runtime::cuda {

/// Keeps what is computed from `x` where it is written. Hoisted out of the loop
/// over tiles, it would hold registers that the sums need.
DEVICE int32_t pinned(int32_t x) {
  asm volatile("" : "+r"(x));
  return x;
}

/// The rows of the other side that a block's own may see.
struct Span {
  int32_t begin, end;
  /// Whether segments hide any score within it.
  bool mixesSegments;
};

/// Heads that are narrower than `width` are padded with zeros in the warp's own
/// rows, which makes what the tiles hold there irrelevant.
template <typename Element, int width, FusedKernel kernel>
class Warp {
public:
  static constexpr bool ownsKeys = kernel == FusedKernel::KeyGrad;
  /// How many of the other side's rows are fetched at a time.
  static constexpr int fetchRows = width <= 64 ? 64 : (width <= 128 ? 32 : 16);
  /// The keys' gradient keeps two sums, so it has room for fewer scores.
  static constexpr int tileRows =
      ownsKeys && fetchRows > 16 ? fetchRows / 2 : fetchRows;
  static constexpr int parts = columnParts(kernel, width);
  static constexpr int partWidth = width / parts;
  /// 16 rows as pairs of 16-bit floats: the A of a matmul.
  using Factor = uint32_t[width / 16][4];
  /// 16 rows of f32. Element [j][e] of a thread is in its row `e / 2`.
  using Scores = float[tileRows / 8][4];
  using Sums = float[partWidth / 8][4];
  /// The padding spreads the rows of a load over all banks.
  using Row = Element[width + 8];
  using Tile = const Row *;

  DEVICE explicit Warp(const FusedArguments &a)
      : a(a), rule(a.rule), lane(threadInBlock() % 32),
        ownCount(ownsKeys ? rule.allKeys : rule.allRows),
        otherCount(ownsKeys ? rule.allRows : rule.allKeys) {
    uint32_t blocks = (ownCount + fusedRows - 1) / fusedRows;
    uint32_t number = __nvvm_read_ptx_sreg_ctaid_x(), block = number / parts;
    firstColumn = number % parts * partWidth;
    uint32_t pair = block / blocks * (ownsKeys ? a.group : 1);
    batch = pair / rule.heads;
    head = pair % rule.heads;
    // Under a causal mask, the blocks with the most work then start first.
    firstOwn =
        fusedRows * (ownsKeys ? block % blocks : blocks - 1 - block % blocks);
  }

  DEVICE int32_t ownRow(int half) const {
    uint32_t thread = pinned(threadInBlock());
    return firstOwn + thread / 32 * 16 + thread % 32 / 4 + 8 * half;
  }
  DEVICE int32_t column(int j, int e) const {
    return 8 * j + lane % 4 * 2 + e % 2;
  }

  /// In a tensor with the query's heads.
  template <typename T>
  DEVICE T *rowOf(const Rows &rows, int32_t row) const {
    return rowIn<T>(rows, pinned(batch), pinned(head), row);
  }

  DEVICE RowSummary &summaryOf(int32_t query) const {
    int32_t padded = (rule.allRows + fusedRows - 1) / fusedRows * fusedRows;
    return a.summaries[int64_t{batch * rule.heads + head} * padded + query];
  }

  /// Rows past the end repeat the last.
  DEVICE void load(Factor &factor, const Rows &rows, int32_t columns) const {
    UNROLLED (half, 2) {
      auto *row = rowIn<Element>(rows, batch, headOf(ownsKeys),
                                 lesser(ownRow(half), ownCount - 1));
      UNROLLED (j, width / 8)
        factor[j / 2][j % 2 * 2 + half] =
            8 * j < columns ? *reinterpret_cast<uint32_t *>(row + column(j, 0))
                            : 0;
    }
  }

  DEVICE void store(const Rows &rows, int32_t columns, const Sums &sums,
                    int half, float factor) const {
    if (ownRow(half) >= ownCount)
      return;
    auto *row = rowIn<Element>(rows, batch, headOf(ownsKeys), ownRow(half));
    UNROLLED (j, partWidth / 8)
      if (firstColumn + 8 * j < columns)
        *reinterpret_cast<uint32_t *>(row + firstColumn + column(j, 0)) =
            pack(sums[j][2 * half] * factor, sums[j][2 * half + 1] * factor);
  }

  /// Calls `visit` with the first row of each pair of tiles in the span, while
  /// the next ones are on their way. `first` is as wide as the keys, and
  /// `second` as the values.
  template <typename Visit>
  DEVICE void stream(const Span &span, const Rows &first, const Rows &second,
                     Visit visit) const {
    __attribute__((shared, aligned(16))) static Row tiles[2][2][fetchRows];
    if (span.begin >= span.end)
      return;
    int32_t start = span.begin / fetchRows * fetchRows;
    int32_t otherHead = headOf(!ownsKeys);
    auto sideOf = [](uint32_t row) { return row / fetchRows % 2; };
    auto fetch = [&](int32_t row) {
      uint32_t side = sideOf(row);
      if (row < span.end) {
        startCopy(tiles[side][0], first, otherHead, row, a.keyWidth);
        startCopy(tiles[side][1], second, otherHead, row, a.valueWidth);
      }
    };
    fetch(start);
    for (int32_t row = start; row < span.end; row += fetchRows) {
      asm volatile("cp.async.wait_all;" ::: "memory");
      __syncthreads();
      fetch(row + fetchRows);
      uint32_t side = sideOf(row);
      ROLLED (part, fetchRows / tileRows)
        if (int32_t at = part * tileRows; part == 0 || row + at < span.end)
          visit(row + at, tiles[side][0] + at, tiles[side][1] + at);
    }
  }

  /// scores = factor tile^T
  DEVICE void multiplyAcross(Scores &scores, const Factor &factor,
                             Tile tile) const {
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

  /// sums += weights tile, in the block's part of the columns
  DEVICE void addWeighted(Sums &sums, const Scores &weights, Tile tile) const {
    UNROLLED (k, tileRows / 16) {
      uint32_t factor[4];
      UNROLLED (i, 4) {
        const float *two = &weights[2 * k + i / 2][i % 2 * 2];
        factor[i] = pack(two[0], two[1]);
      }
      UNROLLED (j, partWidth / 16) {
        uint32_t b[4];
        loadMatrices<true>(
            b, &tile[16 * k + lane % 16][firstColumn + 16 * j + lane / 16 * 8]);
        multiplyAdd(sums[2 * j], factor, b[0], b[1]);
        multiplyAdd(sums[2 * j + 1], factor, b[2], b[3]);
      }
    }
  }

  /// Calls `visit` with the place of each of the thread's scores.
  template <typename Visit>
  static DEVICE void forEachScore(Visit visit) {
    UNROLLED (j, tileRows / 8)
      UNROLLED (e, 4)
        visit(j, e);
  }

  static DEVICE float unpack(uint32_t pair, int half) {
    return __builtin_bit_cast(Element,
                              static_cast<uint16_t>(pair >> 16 * half));
  }

  const FusedArguments &a;
  const ScoreRule &rule;
  const int32_t lane, ownCount, otherCount;
  /// `head` is the query's. A warp that owns keys starts at its group's first.
  int32_t batch, head, firstOwn, firstColumn;

private:
  static constexpr bool isHalf = std::is_same_v<Element, _Float16>;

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

  DEVICE int32_t headOf(bool isOfKeys) const {
    return isOfKeys ? static_cast<uint32_t>(head) / a.group : head;
  }

  /// Rows past the end repeat the last, and columns past it the last eight.
  DEVICE void startCopy(Tile tile, const Rows &rows, int32_t otherHead,
                        int32_t start, int32_t columns) const {
    // Neighbouring threads share a row, and take 16 bytes each at a time.
    constexpr int sharing = width % 64 == 0 ? 8 : 4;
    constexpr int rowsAtOnce = blockThreads / sharing;
    uint32_t thread = pinned(threadInBlock());
    UNROLLED (round, fetchRows / rowsAtOnce) {
      int32_t row = round * rowsAtOnce + thread / sharing;
      auto *source = rowIn<Element>(rows, batch, otherHead,
                                    lesser(start + row, otherCount - 1));
      UNROLLED (piece, width / 8 / sharing) {
        int32_t at = (piece * sharing + thread % sharing) * 8;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                     :
                     : "l"(inShared(&tile[row][at])),
                       "l"(source + lesser(at, columns - 8))
                     : "memory");
      }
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
};

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_FUSEDATTENTIONWARP_H
