#include "Loops.h"

#include <set>

using namespace mlir;

namespace epl::codegen {

/// Enough to hide the cost of starting a task, and small enough for the cache.
constexpr int64_t minTaskWork = 4096;
/// A task that walks down columns needs whole cache lines, and several of them.
constexpr int64_t minColumns = 128;

/// The units at which the nest's indices cut a counter.
static std::set<int64_t> cutsOf(const Nest &nest, Variable counter) {
  std::set<int64_t> cuts;
  for (const Index &index : llvm::make_second_range(nest.indices))
    for (Digit digit : index.digits())
      if (digit.variable == counter)
        cuts.insert({digit.divisor, digit.divisor * digit.extent});
  return cuts;
}

/// Appends loops over the first `length` values of a counter, outermost first.
static void appendLoops(SmallVectorImpl<Loop> &loops, Variable counter,
                        int64_t length, std::set<int64_t> cuts) {
  size_t start = loops.size();
  int64_t unit = 1;
  cuts.insert(length);
  for (int64_t cut : cuts) {
    if (cut == unit || cut % unit != 0 || length % cut != 0)
      continue;
    loops.insert(std::next(loops.begin(), start), {counter, unit, cut / unit});
    unit = cut;
  }
}

/// The load that spans the most iterations.
static const Access *widestLoad(const Nest &nest) {
  const Access *widest = nullptr;
  int64_t most = 1;
  for (const Access &access : nest.accesses) {
    int64_t span = 1;
    for (Digit digit : access.address.digits())
      if (digit.variable == nest.parallel || digit.variable == nest.serial)
        span *= digit.extent;
    if (!access.writes && span > most)
      std::tie(widest, most) = std::pair(&access, span);
  }
  return widest;
}

SmallVector<Loop> loopsOf(const Nest &nest, int64_t tasks) {
  SmallVector<Loop> loops;
  appendLoops(loops, nest.parallel, nest.parallel.range / tasks,
              cutsOf(nest, nest.parallel));
  appendLoops(loops, nest.serial, nest.serial.range, cutsOf(nest, nest.serial));
  const Access *load = widestLoad(nest);
  if (!load || nest.kind == Nest::Kind::Assign || nest.kind == Nest::Kind::Scan)
    return loops;
  auto strideOf = [&](Loop loop) {
    int64_t stride = std::abs(load->address.strideAt(loop.counter, loop.unit));
    return stride == 0 ? INT64_MAX : stride;
  };
  llvm::stable_sort(loops,
                    [&](Loop a, Loop b) { return strideOf(a) > strideOf(b); });
  return loops;
}

static std::set<int64_t> divisorsOf(int64_t number) {
  std::set<int64_t> divisors;
  for (int64_t small = 1; small * small <= number; ++small)
    if (number % small == 0)
      divisors.insert({small, number / small});
  return divisors;
}

int64_t chooseTasksForThreads(const Kernel &kernel) {
  int64_t work = 0, most = kernel.tasks;
  for (const Nest &nest : kernel.nests) {
    work = std::max(work, nest.work());
    SmallVector<Loop> loops = loopsOf(nest, 1);
    if (nest.serial.range > 1 && loops.back().counter == nest.parallel)
      most = std::min(most, nest.parallel.range /
                                std::min(loops.back().extent, minColumns));
  }
  if (work < minParallelWork)
    return 1;
  most = std::min(most, work / minTaskWork);

  std::set<int64_t> counts = divisorsOf(kernel.tasks);
  std::erase_if(counts, [&](int64_t tasks) { return tasks > most; });
  int64_t largest = *counts.rbegin();
  // A task that ends in the middle of a digit has to divide for each element.
  for (const Nest &nest : kernel.nests)
    for (int64_t cut : cutsOf(nest, nest.parallel))
      std::erase_if(counts, [&](int64_t tasks) {
        int64_t run = nest.parallel.range / tasks;
        return run % cut != 0 && cut % run != 0;
      });
  return counts.size() > 1 ? *counts.rbegin() : largest;
}

} // namespace epl::codegen
