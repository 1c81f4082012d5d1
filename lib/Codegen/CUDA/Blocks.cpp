#include "Blocks.h"

#include "../Kernel/Loops.h"

#include <bit>

using namespace mlir;

namespace epl::codegen::cuda {

/// How many neighbouring 32-bit elements a thread takes in one access.
constexpr int64_t vectorLanes = 4;
/// Two vectors for each thread.
constexpr int64_t blockWork = 2 * vectorLanes * usualThreads;
/// More copies of a formula would run out of registers.
constexpr int64_t maxScalarsInLanes = 1024;
constexpr int64_t maxOwners = 64, entriesPerOwner = 128;
/// Enough blocks for each multiprocessor of a large GPU to have one.
constexpr int64_t fillingBlocks = 132;

constexpr StringLiteral gridAttrName = "cuda.grid", walkAttrName = "cuda.walk";

static constexpr std::pair<StringLiteral, int64_t Grid::*> gridFields[] = {
    {"tasks_per_round", &Grid::tasksPerRound},
    {"rounds", &Grid::rounds},
    {"threads", &Grid::threads},
    {"owners", &Grid::owners},
    {"index_bits", &Grid::indexBits}};

Grid Grid::of(const Kernel &kernel) {
  auto fields = kernel.op->getAttrOfType<DictionaryAttr>(gridAttrName);
  Grid grid{kernel.tasks};
  for (auto [name, field] : gridFields)
    grid.*field = fields.getAs<IntegerAttr>(name).getInt();
  return grid;
}

void Grid::attachTo(const Kernel &kernel) const {
  Builder b(kernel.op);
  NamedAttrList fields;
  for (auto [name, field] : gridFields)
    fields.set(name, b.getI64IntegerAttr(this->*field));
  kernel.op->setDiscardableAttr(gridAttrName, b.getDictionaryAttr(fields));
}

Walk Walk::of(const Nest &nest) {
  auto fields = nest.op->getAttrOfType<DictionaryAttr>(walkAttrName);
  return {fields.getAs<IntegerAttr>("lanes").getInt(),
          fields.getAs<IntegerAttr>("team").getInt(),
          fields.contains("along_rows")};
}

void Walk::attachTo(const Nest &nest) const {
  Builder b(nest.op);
  NamedAttrList fields;
  fields.set("lanes", b.getI64IntegerAttr(lanes));
  fields.set("team", b.getI64IntegerAttr(team));
  if (alongRows)
    fields.set("along_rows", b.getUnitAttr());
  nest.op->setDiscardableAttr(walkAttrName, b.getDictionaryAttr(fields));
}

static int64_t roundUpToPowerOfTwo(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

/// Whether the nest has a `serial` counter to walk.
static bool isSerial(const Nest &nest) {
  return nest.kind == Nest::Kind::Reduce || nest.kind == Nest::Kind::Scan ||
         nest.serial.range > 1;
}

/// Whether a reduction's terms, rather than its results, lie side by side.
static bool reducesRows(const Nest &nest) {
  return nest.kind == Nest::Kind::Reduce && nest.serial.range > 1 &&
         (nest.parallel.range < warpSize / vectorLanes ||
          loopsOf(nest, 1).back().counter == nest.serial);
}

static bool needs64Bits(const Nest &nest) {
  // Half the range, since a thread's counter steps past the end.
  constexpr int64_t limit = INT32_MAX / 2;
  bool needs = std::max(nest.parallel.range, nest.serial.range) > limit;
  for (const Access &access : nest.accesses)
    needs |= lengthOf(access.buffer) > limit;
  for (const Index &index : llvm::make_second_range(nest.indices)) {
    needs |= index.highest() > limit || index.lowest() < -limit;
    for (Digit digit : index.digits())
      needs |= digit.variable.range > limit;
  }
  return needs;
}

int64_t localBytes(const Kernel &kernel, int64_t tasksPerRound) {
  int64_t bytes = 0;
  for (Value local : kernel.locals())
    bytes += exec::bytesOf(local.getType()) / kernel.tasks * tasksPerRound;
  return bytes;
}

/// How many results of a nest with a serial counter keep a block busy.
static int64_t resultsPerBlock(const Nest &nest) {
  // A warp for each short row.
  if (reducesRows(nest))
    return nest.serial.range <= blockWork ? usualThreads / warpSize : 1;
  if (nest.parallel.range >= fillingBlocks * blockWork &&
      nest.serial.range <= warpSize)
    return blockWork;
  // A few long columns take a whole team each, and a sector's width a block.
  bool areFew = nest.kind == Nest::Kind::Reduce &&
                nest.parallel.range < fillingBlocks * warpSize &&
                nest.serial.range >= 4 * warpSize;
  return areFew ? usualThreads / warpSize : warpSize;
}

static int64_t chooseTasksPerRound(const Kernel &kernel) {
  int64_t work = 1, least = 1;
  for (const Nest &nest : kernel.nests) {
    work = std::max(work, nest.work() / kernel.tasks);
    if (isSerial(nest))
      least = std::max(
          least, llvm::divideCeilSigned(resultsPerBlock(nest),
                                        nest.parallel.range / kernel.tasks));
  }
  int64_t tasks = roundUpToPowerOfTwo(std::max(least, blockWork / work));
  // A block takes a chunk of rows. It goes through them in rounds only so that
  // each nest finds the rows of the one before in the cache.
  if (const Nest *summing = kernel.columnNest())
    tasks = kernel.nests.size() == 1 && kernel.locals().empty()
                ? summing->chunk
                : std::gcd(std::max(tasks, vectorLanes), summing->chunk);
  while (tasks > 1 &&
         localBytes(kernel, tasks) > cudaTarget().traits.maxPrivateBytes)
    tasks /= 2;
  return kernel.columnNest() ? tasks : std::min(tasks, kernel.tasks);
}

std::optional<Digit> scatteredDigit(const Nest &nest) {
  if (nest.kind == Nest::Kind::Scatter)
    for (Digit digit : nest.accesses.front().address.digits())
      if (nest.definitionOf(digit.variable))
        return digit;
  return std::nullopt;
}

Grid chooseGrid(const Kernel &kernel) {
  Grid grid{kernel.tasks, chooseTasksPerRound(kernel)};
  if (const Nest *summing = kernel.columnNest())
    grid.rounds = summing->chunk / grid.tasksPerRound;
  for (const Nest &nest : kernel.nests) {
    int64_t useful = grid.shareOf(nest.parallel.range);
    if (!isSerial(nest) || nest.kind == Nest::Kind::Reduce)
      useful = useful * nest.serial.range / vectorLanes;
    // Few large blocks keep the long rows that are read again within the cache.
    constexpr int64_t longRow = 16 << 10, maxThreads = 1024;
    bool rereads = kernel.nests.size() > 1 && !kernel.columnNest() &&
                   nest.serial.range >= longRow && reducesRows(nest);
    grid.threads = std::max(grid.threads,
                            roundUpToPowerOfTwo(std::min(
                                useful, rereads ? maxThreads : usualThreads)));
    if (needs64Bits(nest))
      grid.indexBits = 64;
  }
  const Nest &first = kernel.nests.front();
  if (std::optional<Digit> row = scatteredDigit(first);
      row && kernel.nests.size() == 1)
    grid.owners = std::clamp(first.serial.range / entriesPerOwner, int64_t{1},
                             std::min(maxOwners, row->extent));
  return grid;
}

/// Whether all of a thread's lanes have the same value of the digit.
static bool isUniform(const Nest &nest, Digit digit, const Walk &walk) {
  auto holdsStill = [&](Digit each) {
    return each.variable != walk.vectorised(nest) ||
           each.divisor % walk.lanes == 0;
  };
  llvm::SetVector<Operation *> reached;
  if (exec::BoundOp bound = nest.definitionOf(digit.variable))
    reached.insert(bound);
  // NOLINTNEXTLINE(modernize-loop-convert): the set grows on the way.
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next];
    if (nest.indices.contains(op) &&
        !llvm::all_of(nest.indexOf(op).digits(), holdsStill))
      return false;
    for (Value operand : op->getOperands())
      if (!isa<MemRefType>(operand.getType()))
        reached.insert(operand.getDefiningOp());
  }
  return holdsStill(digit);
}

bool isVector(const Nest &nest, Value buffer, const Index &address,
              const Walk &walk, const Grid &grid) {
  if (walk.lanes == 1 || address.offset() % walk.lanes != 0 ||
      (isPrivate(buffer) && grid.shareOf(lengthOf(buffer)) % walk.lanes != 0))
    return false;
  // Only a part of another buffer can start off a vector's boundary.
  for (Value part = buffer; parentOf(part); part = parentOf(part))
    if (part.getDefiningOp<exec::BufferOp>().getStart() % walk.lanes != 0)
      return false;
  int64_t running = 0;
  for (Digit digit : address.digits()) {
    if (digit.variable == walk.vectorised(nest) && digit.divisor == 1 &&
        digit.factor == 1 && digit.extent % walk.lanes == 0)
      ++running;
    else if (digit.factor % walk.lanes != 0 || !isUniform(nest, digit, walk))
      return false;
  }
  return running == 1;
}

/// Takes several values of a counter at a time, if that widens an access: four,
/// or eight where the nest streams nothing wider than 16 bits.
static Walk vectorise(const Nest &nest, bool alongRows, const Grid &grid) {
  int64_t length = std::gcd(
      alongRows ? nest.serial.range : nest.parallel.range,
      alongRows ? 0
                : std::gcd(grid.shareOf(nest.parallel.range), nest.columns));
  auto scalars = llvm::count_if(nest.op.getOps(), [](Operation &op) {
    return !op.hasTrait<OpTrait::ConstantLike>();
  });
  auto countVectors = [&](int64_t lanes) -> int64_t {
    if (length % lanes != 0 || scalars * lanes > maxScalarsInLanes)
      return 0;
    return llvm::count_if(nest.accesses, [&](const Access &access) {
      return isVector(nest, access.buffer, access.address,
                      {lanes, 1, alongRows}, grid);
    });
  };
  int64_t vectors = countVectors(vectorLanes);
  if (vectors == 0)
    return {1, 1, alongRows};
  bool isAllShort = llvm::all_of(nest.accesses, [&](const Access &access) {
    return memoryTypeOf(access.buffer).getElementTypeBitWidth() <= 16 ||
           lengthOf(access.buffer) < nest.work() / vectorLanes;
  });
  bool doubles = isAllShort && countVectors(2 * vectorLanes) == vectors &&
                 grid.shareOf(nest.work()) >= 2 * vectorLanes * grid.threads;
  return {doubles ? 2 * vectorLanes : vectorLanes, 1, alongRows};
}

Walk chooseWalk(const Nest &nest, const Grid &grid) {
  if (nest.columns > 0) {
    Walk walk = vectorise(nest, /*alongRows=*/false, grid);
    walk.team = std::clamp(grid.threads / (nest.columns / walk.lanes),
                           int64_t{1}, grid.tasksPerRound);
    return walk;
  }
  if (!isSerial(nest))
    return vectorise(nest, /*alongRows=*/false, grid);
  if (nest.kind != Nest::Kind::Reduce)
    return {};

  int64_t results = grid.shareOf(nest.parallel.range);
  int64_t spare =
      std::max<int64_t>(grid.threads / roundUpToPowerOfTwo(results), 1);
  if (reducesRows(nest)) {
    Walk walk = vectorise(nest, /*alongRows=*/true, grid);
    walk.team = std::min(std::max(spare, warpSize),
                         roundUpToPowerOfTwo(nest.serial.range / walk.lanes));
    return walk;
  }
  if (results * 2 >= grid.threads * vectorLanes)
    return vectorise(nest, /*alongRows=*/false, grid);
  return {1,
          std::min({spare, warpSize, roundUpToPowerOfTwo(nest.serial.range)})};
}

} // namespace epl::codegen::cuda
