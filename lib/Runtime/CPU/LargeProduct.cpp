// A packed block of b stays in the second cache while strips of a pass over it.
// Rows of a are read in place, so only a transposed a is copied.

#include "LargeProduct.h"
#include "Support.h"

#include <algorithm>

namespace epl::runtime::cpu {
namespace {

// A block of b takes 256 KiB.
constexpr int64_t maxDepth = 512;
constexpr int64_t maxColumns = 128;
constexpr int64_t maxRows = 1536;

/// Calls `body` on the fewest nearly equal runs of at most `limit` that cover
/// [0, count). Runs start at multiples of `unit`, which divides `limit`.
template <typename Body>
void forEachRun(int64_t count, int64_t limit, int64_t unit, Body body) {
  int64_t runs = divideUp(count, limit);
  for (int64_t run = 0; run < runs; ++run)
    body(shareInUnits(count, run, runs, unit));
}

/// Copies a transposed matrix so that each strip of rows is in one piece.
void packStrips(Matrix a, int64_t rows, int64_t depth, float *target) {
  // Reading a few source rows at a time suits the hardware's prefetcher.
  constexpr int64_t streams = 8;
  for (int64_t first = 0; first < depth; first += streams) {
    int64_t count = std::min(streams, depth - first);
    for (int64_t row = 0; row < rows; row += tileRows) {
      const float *from = a.from(row, first).data;
      float *to = target + row * depth + first * tileRows;
      for (int64_t k = 0; k < count; ++k, from += a.leading, to += tileRows) {
        if (row + tileRows <= rows)
          std::memcpy(to, from, tileRows * sizeof(float));
        else
          std::copy_n(from, rows - row, to);
      }
    }
  }
}

/// Handles a product of at most `maxRows` and `maxDepth`.
void multiplySlab(BlockShape shape, Matrix a, Matrix b, Matrix c,
                  float *workspace, Update update) {
  auto block = Panels::packed(workspace, shape.depth);
  float *strips = workspace + maxDepth * maxColumns;
  if (a.transposed)
    packStrips(a, shape.rows, shape.depth, strips);
  forEachRun(shape.columns, maxColumns, panelWidth, [&](Range columns) {
    const float *source = b.from(0, columns.begin).data;
    if (b.transposed)
      packTransposed(source, b.leading, columns.size(), shape.depth, block);
    else
      pack(source, b.leading, shape.depth, columns.size(), block);
    for (int64_t row = 0; row < shape.rows; row += tileRows) {
      BlockShape strip{std::min<int64_t>(tileRows, shape.rows - row),
                       columns.size(), shape.depth};
      auto result =
          Panels::rowMajor(c.from(row, columns.begin).data, c.leading);
      if (a.transposed)
        multiplyBlocks(strip,
                       ColumnMajorBlock{strips + row * shape.depth, tileRows},
                       block, result, update);
      else
        multiplyBlocks(strip, RowMajorBlock{a.from(row, 0).data, a.leading},
                       block, result, update);
    }
  });
}

} // namespace

int64_t largeProductWorkspace(BlockShape shape, bool leftTransposed) {
  int64_t rows = std::min(roundUp(shape.rows, tileRows), maxRows);
  return maxDepth * (maxColumns + (leftTransposed ? rows : 0));
}

void multiplyLarge(BlockShape shape, Matrix a, Matrix b, Matrix c,
                   float *workspace) {
  forEachRun(shape.rows, maxRows, tileRows, [&](Range rows) {
    forEachRun(shape.depth, maxDepth, panelWidth, [&](Range depth) {
      multiplySlab({rows.size(), shape.columns, depth.size()},
                   a.from(rows.begin, depth.begin), b.from(depth.begin, 0),
                   c.from(rows.begin, 0), workspace,
                   depth.begin == 0 ? Update::Assign : Update::Add);
    });
  });
}

} // namespace epl::runtime::cpu
