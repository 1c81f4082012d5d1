#include "Blocks.h"

#include "../Fusion/Emitter.h"
#include "../Fusion/Loops.h"
#include "../Target.h"

#include <bit>

using namespace mlir;

namespace epl::codegen::cuda {

/// With this many, a thread may have all 255 registers.
constexpr int64_t maxThreads = 256;
/// Two vectors for each thread.
constexpr int64_t blockWork = 2 * vectorLanes * maxThreads;
/// Four copies of a longer formula would run out of registers.
constexpr int64_t maxVectorisedScalars = 256;
constexpr int64_t maxOwners = 64, entriesPerOwner = 128;

static int64_t roundUpToPowerOfTwo(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

static void walkNest(const Nest &nest, const Formulas &formulas,
                     function_ref<void(const Scalar &)> visit) {
  SmallVector<const Scalar *> values;
  Coordinates addresses;
  for (const Store &store : nest.stores) {
    values.push_back(store.value);
    addresses.push_back(store.address);
  }
  formulas.walk(values, addresses, visit);
}

/// Whether a reduction's terms, rather than its results, lie side by side.
static bool reducesRows(const Nest &nest, const Formulas &formulas) {
  return nest.kind == Nest::Kind::Reduce && nest.serial.range > 1 &&
         (nest.parallel.range < warpSize / vectorLanes ||
          loopsOf(nest, 1, formulas).back().counter == nest.serial);
}

static bool needs64Bits(const Nest &nest, const Formulas &formulas) {
  // Half the range, since a thread's counter steps past the end.
  constexpr int64_t limit = INT32_MAX / 2;
  bool needs = std::max(nest.parallel.range, nest.serial.range) > limit;
  for (const Access &access : nest.accesses)
    needs |= access.buffer->count > limit;
  walkNest(nest, formulas, [&](const Scalar &scalar) {
    needs |= scalar.index.highest() > limit || scalar.index.lowest() < -limit;
    for (Digit digit : scalar.index.digits())
      needs |= digit.variable.range > limit;
  });
  return needs;
}

static int64_t chooseTasksPerBlock(const Kernel &kernel,
                                   const Formulas &formulas) {
  int64_t work = 1, least = 1;
  for (const Nest &nest : kernel.nests) {
    work = std::max(work, nest.work() / kernel.tasks);
    if (!isSerial(nest))
      continue;
    // A warp for each short row, or a warp's width of columns.
    int64_t results = warpSize;
    if (reducesRows(nest, formulas))
      results = nest.serial.range <= blockWork ? maxThreads / warpSize : 1;
    least = std::max(least, llvm::divideCeilSigned(
                                results, nest.parallel.range / kernel.tasks));
  }
  int64_t tasks = roundUpToPowerOfTwo(std::max(least, blockWork / work));

  int64_t sharedBytes = 0;
  for (Buffer *local : localsOf(kernel))
    sharedBytes += local->bytes() / kernel.tasks;
  while (tasks > 1 && tasks * sharedBytes > gpuTarget.maxPrivateBytes)
    tasks /= 2;
  return std::min(tasks, kernel.tasks);
}

std::optional<Digit> scatteredDigit(const Nest &nest,
                                    const Formulas &formulas) {
  if (nest.kind == Nest::Kind::Scatter)
    for (Digit digit : nest.stores.front().address.digits())
      if (formulas.definitionOf(digit.variable))
        return digit;
  return std::nullopt;
}

Grid chooseGrid(const Kernel &kernel, const Formulas &formulas) {
  Grid grid{kernel.tasks, chooseTasksPerBlock(kernel, formulas)};
  for (const Nest &nest : kernel.nests) {
    int64_t useful = grid.shareOf(nest.parallel.range);
    if (!isSerial(nest) || nest.kind == Nest::Kind::Reduce)
      useful = useful * nest.serial.range / vectorLanes;
    grid.threads = std::max(grid.threads,
                            roundUpToPowerOfTwo(std::min(useful, maxThreads)));
    grid.needs64Bits |= needs64Bits(nest, formulas);
  }
  const Nest &first = kernel.nests.front();
  if (std::optional<Digit> row = scatteredDigit(first, formulas);
      row && kernel.nests.size() == 1)
    grid.owners = std::clamp(first.serial.range / entriesPerOwner, int64_t{1},
                             std::min(maxOwners, row->extent));
  return grid;
}

/// Whether all of a thread's lanes have the same value of the digit.
static bool isUniform(Digit digit, const Walk &walk, const Formulas &formulas) {
  auto holdsStill = [&](Digit each) {
    return each.variable != walk.vectorised || each.divisor % walk.lanes == 0;
  };
  bool uniform = holdsStill(digit);
  formulas.walk({}, Index(digit.variable), [&](const Scalar &scalar) {
    uniform &= llvm::all_of(scalar.index.digits(), holdsStill);
  });
  return uniform;
}

bool isVector(Buffer *buffer, const Index &address, const Walk &walk,
              const Grid &grid, const Formulas &formulas) {
  if (walk.lanes == 1 || address.offset() % walk.lanes != 0 ||
      (buffer->isPrivate && grid.shareOf(buffer->count) % walk.lanes != 0))
    return false;
  // Only a part of another buffer can start off a vector's boundary.
  for (const Buffer *part = buffer; part->host; part = part->host)
    if (part->start % walk.lanes != 0)
      return false;
  int64_t running = 0;
  for (Digit digit : address.digits()) {
    if (digit.variable == walk.vectorised && digit.divisor == 1 &&
        digit.factor == 1 && digit.extent % walk.lanes == 0)
      ++running;
    else if (digit.factor % walk.lanes != 0 ||
             !isUniform(digit, walk, formulas))
      return false;
  }
  return running == 1;
}

/// Takes several values of `counter` at a time, if that widens an access.
static Walk vectorise(const Nest &nest, Variable counter, const Grid &grid,
                      const Formulas &formulas) {
  Walk wide{counter, vectorLanes};
  int64_t length =
      counter == nest.parallel ? grid.shareOf(counter.range) : counter.range;
  int64_t scalars = 0;
  walkNest(nest, formulas, [&](const Scalar &) { ++scalars; });
  bool pays =
      counter.range % vectorLanes == 0 && length % vectorLanes == 0 &&
      scalars <= maxVectorisedScalars &&
      llvm::any_of(nest.accesses, [&](const Access &access) {
        return isVector(access.buffer, access.address, wide, grid, formulas);
      });
  return pays ? wide : Walk{counter};
}

Walk chooseWalk(const Nest &nest, const Grid &grid, const Formulas &formulas) {
  if (!isSerial(nest))
    return vectorise(nest, nest.parallel, grid, formulas);
  if (nest.kind != Nest::Kind::Reduce)
    return {nest.parallel};

  int64_t results = grid.shareOf(nest.parallel.range);
  int64_t spare =
      std::max<int64_t>(grid.threads / roundUpToPowerOfTwo(results), 1);
  if (reducesRows(nest, formulas)) {
    Walk walk = vectorise(nest, nest.serial, grid, formulas);
    walk.alongRows = true;
    walk.team = std::min(std::max(spare, warpSize),
                         roundUpToPowerOfTwo(nest.serial.range / walk.lanes));
    return walk;
  }
  if (results * 2 >= grid.threads * vectorLanes)
    return vectorise(nest, nest.parallel, grid, formulas);
  return {nest.parallel, 1,
          std::min({spare, warpSize, roundUpToPowerOfTwo(nest.serial.range)})};
}

} // namespace epl::codegen::cuda
