// A packed block of b stays in the second cache while strips of a pass over it.
// Rows of a are read in place, so only a transposed a is copied.

#include "LargeGemm.h"
#include "Support.h"

#include <algorithm>

namespace epl::runtime::cpu {
namespace {

// A block of b takes 192 KiB, and the next one as much.
constexpr int64_t maxDepth = 384;
constexpr int64_t maxColumns = 128;
constexpr int64_t maxRows = 1536;
/// The rows of a transposed a that are packed together: whole cache lines.
constexpr int64_t bandRows = 48;

/// The fewest nearly equal runs of at most `limit` that cover [0, total). Runs
/// start at multiples of `unit`, which divides `limit`.
struct Division {
  Division(int64_t total, int64_t limit, int64_t unit)
      : total(total), unit(unit), count(divideUp(total, limit)) {}
  Range operator[](int64_t index) const {
    return shareInUnits(total, index, count, unit);
  }

  int64_t total, unit, count;
};

/// The memory of a part of a matrix.
Runs runsOf(Matrix matrix, Range rows, Range columns) {
  const float *data = matrix.from(rows.begin, columns.begin).data;
  if (matrix.transposed)
    std::swap(rows, columns);
  return {data, matrix.leading, rows.size(), columns.size()};
}

Runs partOf(Runs runs, int64_t part, int64_t parts) {
  Range own = share(runs.count, part, parts);
  return {runs.data + own.begin * runs.stride, runs.stride, own.size(),
          runs.length};
}

/// Copies a transposed matrix so that each strip of rows is in one piece.
void packStrips(Matrix a, int64_t rows, int64_t depth, float *target) {
  for (int64_t k = 0; k < depth; ++k) {
    const float *from = a.from(0, k).data;
    float *to = target + k * tileRows;
    int64_t row = 0;
    for (; row + tileRows <= rows; row += tileRows)
      std::memcpy(to + row * depth, from + row, tileRows * sizeof(float));
    for (int64_t i = 0; row + i < rows; ++i)
      to[row * depth + i] = from[row + i];
  }
}

class LargeGemm {
public:
  LargeGemm(BlockShape shape, Matrix a, Matrix b, Matrix c, float *workspace,
            Update update)
      : a(a), b(b), c(c), rows(shape.rows, maxRows, bandRows),
        depth(shape.depth, maxDepth, panelWidth),
        columns(shape.columns, maxColumns, 4 * panelWidth), packed(workspace),
        strips(workspace + maxDepth * maxColumns), update(update) {}

  void run() const {
    int64_t count = rows.count * depth.count * columns.count;
    for (int64_t index = 0; index < count; ++index)
      multiply(blockAt(index),
               index + 1 < count ? blockAt(index + 1) : Block{});
  }

private:
  struct Block {
    Range rows, depth, columns;
  };

  Block blockAt(int64_t index) const {
    return {rows[index / columns.count / depth.count],
            depth[index / columns.count % depth.count],
            columns[index % columns.count]};
  }

  /// What to fetch of a while the strip that starts at `row` is multiplied.
  Runs leftAfter(const Block &block, int64_t row) const {
    bool packs = a.transposed && block.columns.begin == 0;
    int64_t height = packs ? bandRows : tileRows;
    int64_t first = (row / height + 1) * height;
    if (first >= block.rows.end)
      return {};
    if (a.transposed && !packs)
      return {stripAt(block, first), 0, 1, tileRows * block.depth.size()};
    Runs runs = runsOf(a, {first, std::min(first + height, block.rows.end)},
                       block.depth);
    return packs ? partOf(runs, row % bandRows / tileRows, bandRows / tileRows)
                 : runs;
  }

  float *stripAt(const Block &block, int64_t row) const {
    return strips + (row - block.rows.begin) * block.depth.size();
  }

  void multiply(const Block &block, const Block &next) const {
    auto right = Panels::packed(packed, block.depth.size());
    Runs source = runsOf(b, block.depth, block.columns);
    (b.transposed ? packTransposed : pack)(source.data, source.stride,
                                           source.count, source.length, right);

    // The next block of b arrives late, or it would push this one out.
    constexpr int64_t maxFetchingStrips = 32;
    int64_t count = divideUp(block.rows.size(), tileRows);
    int64_t fetching = std::min(count, maxFetchingStrips);
    Runs coming = runsOf(b, next.depth, next.columns);
    for (int64_t row = block.rows.begin; row < block.rows.end;
         row += tileRows) {
      int64_t left = block.rows.end - row;
      int64_t part = fetching - count--;
      Lookahead ahead(leftAfter(block, row),
                      part < 0 ? Runs{} : partOf(coming, part, fetching));
      auto multiplyStrip = [&](auto strip) {
        multiplyBlocks(
            {std::min<int64_t>(tileRows, left), block.columns.size(),
             block.depth.size()},
            strip, right,
            Panels::rowMajor(c.from(row, block.columns.begin).data, c.leading),
            block.depth.begin == 0 ? update : Update::Add, &ahead);
      };
      Matrix from = a.from(row, block.depth.begin);
      if (!a.transposed) {
        multiplyStrip(RowMajorBlock{from.data, a.leading});
        continue;
      }
      if (block.columns.begin == 0 && row % bandRows == 0)
        packStrips(from, std::min(bandRows, left), block.depth.size(),
                   stripAt(block, row));
      multiplyStrip(ColumnMajorBlock{stripAt(block, row), tileRows});
    }
  }

  Matrix a, b, c;
  Division rows, depth, columns;
  float *packed, *strips;
  Update update;
};

} // namespace

int64_t largeGemmWorkspace(BlockShape shape, bool leftTransposed) {
  int64_t rows = std::min(roundUp(shape.rows, tileRows), maxRows);
  return maxDepth * (maxColumns + (leftTransposed ? rows : 0));
}

void multiplyLarge(BlockShape shape, Matrix a, Matrix b, Matrix c,
                   float *workspace, Update update) {
  LargeGemm(shape, a, b, c, workspace, update).run();
}

} // namespace epl::runtime::cpu
