// oneDNN's sgemm runs most matmuls, as its matmul primitive is up to twice as
// slow on operands that are not packed beforehand.

#include "FloatGemm.h"

#include <oneapi/dnnl/dnnl.h>

#include <atomic>

namespace epl::runtime::cpu {

/// Smaller matmuls do not repay packing.
constexpr BlockShape smallestBlocked{16, 32, 32};

/// Where the blocked kernel measured faster than sgemm.
static bool gainsFromBlocking(const GemmTask &task) {
  auto [rows, columns, depth] = task.shape;
  if (rows < smallestBlocked.rows || columns < smallestBlocked.columns ||
      depth < smallestBlocked.depth)
    return false;
  if (activeLanes() != 8)
    return activeLanes() == 16 && task.b.transposed;
  // On AVX2, sgemm reads the operands of a narrow result in place. That halves
  // its speed if successive steps of the sum fall into the same cache sets.
  constexpr int64_t narrowSide = 263, aliasingStride = 512;
  return rows * columns <= narrowSide * (rows + columns) &&
         (task.a.transposed ||
          (!task.b.transposed && task.b.leading % aliasingStride == 0));
}

static GemmTask partOf(const GemmTask &task, Range rows, Range columns) {
  return {{rows.size(), columns.size(), task.shape.depth},
          task.a.from(rows.begin, 0),
          task.b.from(0, columns.begin),
          task.c.from(rows.begin, columns.begin),
          task.adds};
}

bool sgemm(const GemmTask &task) {
  const auto &[shape, a, b, c, adds] = task;
  return dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N',
                    shape.rows, shape.columns, shape.depth, 1, a.data,
                    a.leading, b.data, b.leading, adds ? 1 : 0, c.data,
                    c.leading) == dnnl_success;
}

FloatGemm::FloatGemm(BlockShape largest, bool leftTransposed, int threads)
    : threads(threads) {
  workspace.add(largeGemmWorkspace(largest, leftTransposed));
}

bool FloatGemm::runBlocked(const GemmTask &task, std::byte *scratch,
                           int thread) const {
  auto [rows, columns, depth] = task.shape;
  int64_t inPanels = columns / panelWidth * panelWidth;
  multiplyLarge({rows, inPanels, depth}, task.a, task.b, task.c,
                at(scratch, thread * workspace.bytes()),
                task.adds ? Update::Add : Update::Assign);
  return inPanels == columns ||
         sgemm(partOf(task, {0, rows}, {inPanels, columns}));
}

bool FloatGemm::runAlone(const GemmTask &task, std::byte *scratch,
                         int thread) const {
  return gainsFromBlocking(task) ? runBlocked(task, scratch, thread)
                                 : sgemm(task);
}

/// Into how many runs the rows divide if each thread gets a part that is as
/// square as can be, or 0 if the parts would be too small.
static int64_t countRowParts(BlockShape shape, int threads) {
  int64_t best = 0, shortestRim = INT64_MAX;
  for (int64_t down = 1; down <= threads; ++down) {
    int64_t rows = shape.rows / down, columns = shape.columns * down / threads;
    if (threads % down == 0 && rows >= smallestBlocked.rows &&
        columns >= smallestBlocked.columns && rows + columns <= shortestRim) {
      best = down;
      shortestRim = rows + columns;
    }
  }
  return best;
}

bool FloatGemm::runShared(const GemmTask &task, std::byte *scratch) const {
  int64_t down =
      gainsFromBlocking(task) ? countRowParts(task.shape, threads) : 0;
  if (down == 0)
    return sgemm(task);
  int64_t across = threads / down;
  std::atomic<bool> succeeded = true;
  parallelFor(threads, threads, [&](int64_t part, int thread) {
    Range rows = share(task.shape.rows, part / across, down);
    Range columns =
        shareInUnits(task.shape.columns, part % across, across, panelWidth);
    if (!runBlocked(partOf(task, rows, columns), scratch, thread))
      succeeded = false;
  });
  return succeeded;
}

} // namespace epl::runtime::cpu
