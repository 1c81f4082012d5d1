// Fuses each loop nest into a recent kernel that shares its data.

#include "Loops.h"
#include "RealRows.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_FUSENESTS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

/// Moving work further up would keep its results alive for too long. A GPU's
/// column sums put small kernels between the large ones.
constexpr size_t stepsSearched = 8, stepsSearchedOnGpu = 16;
/// Bounds the time that one kernel takes to compile.
constexpr size_t maxNests = 16;
/// A GPU kernel takes 4 KiB of arguments.
constexpr size_t maxBuffers = 384;
/// More streams than this defeat the prefetchers.
constexpr size_t maxMergedStores = 6;

struct Step {
  bool conflictsWith(const Access &access) const {
    return access.writes ? uses.contains(access.buffer)
                         : uses.lookup(access.buffer);
  }

  Uses uses;
  std::optional<Kernel> kernel;
};

bool dependsOn(const Nest &nest, const Step &step) {
  return llvm::any_of(nest.accesses, [&](const Access &access) {
    return step.conflictsWith(access);
  });
}

bool sharesData(const Nest &nest, const Step &step) {
  return dependsOn(nest, step) ||
         llvm::any_of(nest.accesses, [&](const Access &access) {
           return step.uses.contains(access.buffer) &&
                  2 * lengthOf(access.buffer) > nest.work();
         });
}

/// The most tasks that keep the nest's accesses to a buffer apart.
int64_t tasksOn(const Nest &nest, Value buffer) {
  int64_t tasks = nest.parallel.range;
  for (const Access &access : nest.accesses)
    if (access.buffer == buffer)
      tasks = std::gcd(
          tasks, access.address.matchingRuns(nest.parallel, lengthOf(buffer)));
  return tasks;
}

/// Whether a pair of the nests' accesses to one buffer passes `test`.
bool anyPair(const Nest &first, const Nest &second,
             function_ref<bool(const Access &, const Access &)> test) {
  for (const Access &earlier : first.accesses)
    for (const Access &later : second.accesses)
      if (earlier.buffer == later.buffer && test(earlier, later))
        return true;
  return false;
}

bool areOrdered(const Nest &first, const Nest &second) {
  return anyPair(first, second, [](const Access &earlier, const Access &later) {
    return earlier.writes || later.writes;
  });
}

/// Whether `next` can run in the same iterations as `last`.
bool canMerge(const Nest &last, const Nest &next, const Target &target) {
  if (last.kind != next.kind || last.parallel != next.parallel ||
      last.serial != next.serial ||
      last.stores.size() + last.columnSums.size() >= maxMergedStores)
    return false;
  if (last.kind == Nest::Kind::Reduce)
    return target.traits.isGpu && !areOrdered(last, next);
  auto isFixed = [&](const Index &address) {
    return llvm::none_of(address.digits(), [&](Digit digit) {
      return last.definitionOf(digit.variable);
    });
  };
  return last.kind == Nest::Kind::Assign &&
         !anyPair(last, next, [&](const Access &earlier, const Access &later) {
           return later.writes ||
                  (earlier.writes && (earlier.address != later.address ||
                                      !isFixed(earlier.address)));
         });
}

/// Moves the body of `next` into `last`, without what that has computed.
void merge(Nest &last, const Nest &next) {
  auto hashOf = [](Operation &op) {
    return OperationEquivalence::computeHash(
        &op, OperationEquivalence::directHashValue,
        OperationEquivalence::ignoreHashValue,
        OperationEquivalence::IgnoreLocations);
  };
  DenseMap<llvm::hash_code, Operation *> known;
  for (Operation &op : last.op.getOps())
    if (op.getNumResults() == 1)
      known[hashOf(op)] = &op;
  DenseMap<Value, Value> stored;
  for (exec::StoreOp store : last.stores)
    stored[store.getBuffer()] = store.getValue();

  Block *body = last.op.getBody();
  for (Operation &op : llvm::make_early_inc_range(next.op.getOps())) {
    Value same;
    if (auto load = dyn_cast<exec::LoadOp>(op))
      same = stored.lookup(load.getBuffer());
    if (Operation *twin = known.lookup(hashOf(op));
        !same && twin &&
        OperationEquivalence::isEquivalentTo(
            twin, &op, OperationEquivalence::exactValueMatch, nullptr,
            OperationEquivalence::IgnoreLocations))
      same = twin->getResult(0);
    if (same) {
      op.getResult(0).replaceAllUsesWith(same);
      op.erase();
    } else {
      op.moveBefore(body, body->end());
    }
  }
  next.op.erase();
  last = Nest(last.op);
}

/// The tasks that the step's kernel would have with the nest, if it may join.
std::optional<int64_t> tasksWith(const Step &step, const Nest &nest) {
  const Kernel &kernel = *step.kernel;
  if (kernel.nests.size() >= maxNests ||
      step.uses.size() + nest.accesses.size() > maxBuffers ||
      !sharesData(nest, step) ||
      realRowsOf(nest) != realRowsOf(kernel.nests.front()))
    return std::nullopt;

  int64_t tasks = std::gcd(kernel.tasks, nest.parallel.range);
  int64_t work = nest.work();
  for (const Nest &member : kernel.nests) {
    work = std::max(work, member.work());
    for (const Access &access : nest.accesses)
      if (step.conflictsWith(access))
        tasks = std::gcd(tasks, std::gcd(tasksOn(member, access.buffer),
                                         tasksOn(nest, access.buffer)));
  }
  // Where columns are summed, each task is a row.
  const Nest *summing = kernel.columnNest();
  if (summing && nest.columns > 0 &&
      (summing->parallel != nest.parallel || summing->columns != nest.columns ||
       summing->chunk != nest.chunk))
    return std::nullopt;
  if (const Nest *matrix = nest.columns > 0 ? &nest : summing) {
    int64_t rows = matrix->parallel.range / matrix->columns;
    // Much larger work would have too few blocks.
    return tasks % rows == 0 && work <= 4 * matrix->work() ? std::optional(rows)
                                                           : std::nullopt;
  }
  // On a GPU each task has many threads, and another kernel costs more.
  const Target::Traits &traits = kernel.target().traits;
  if (work / (traits.isGpu ? tasks : 1) >= minParallelWork &&
      tasks < traits.minTasks &&
      tasks < std::max(kernel.tasks, nest.parallel.range))
    return std::nullopt;
  return tasks;
}

void join(Kernel &kernel, Nest nest) {
  const Target &target = kernel.target();
  for (Nest &member : llvm::reverse(kernel.nests)) {
    if (canMerge(member, nest, target))
      return merge(member, nest);
    // A GPU saves a barrier and a trip to its cache.
    if (!target.traits.isGpu || areOrdered(member, nest))
      break;
  }
  nest.op->moveBefore(kernel.op.getBody(), kernel.op.getBody()->end());
  kernel.nests.push_back(std::move(nest));
}

bool joinRecent(MutableArrayRef<Step> recent, Nest &nest) {
  for (Step &step : llvm::reverse(recent)) {
    if (std::optional<int64_t> tasks =
            step.kernel ? tasksWith(step, nest) : std::nullopt) {
      step.kernel->tasks = *tasks;
      for (const Access &access : nest.accesses)
        step.uses[access.buffer] |= access.writes;
      join(*step.kernel, std::move(nest));
      return true;
    }
    if (dependsOn(nest, step))
      break;
  }
  return false;
}

void fuse(exec::FunctionOp function) {
  markRealRows(function);
  size_t searched =
      targetOf(function).traits.isGpu ? stepsSearchedOnGpu : stepsSearched;
  std::vector<Step> steps;
  size_t sectionStart = 0;
  for (Operation &op : llvm::make_early_inc_range(function.getOps())) {
    if (isa<exec::SectionOp>(op))
      sectionStart = steps.size();
    if (isDeclaration(&op))
      continue;
    auto next = dyn_cast<exec::NestOp>(op);
    if (!next) {
      steps.push_back({usesOf(&op)});
      continue;
    }
    Nest nest(next);
    if (!joinRecent(
            MutableArrayRef(steps).drop_front(sectionStart).take_back(searched),
            nest))
      steps.push_back({usesOf(next), Kernel(wrapInFusion(next))});
  }
  for (Step &step : steps)
    if (step.kernel)
      step.kernel->op.setTasks(step.kernel->target().chooseTasks(*step.kernel));
}

struct FuseNests : impl::FuseNestsBase<FuseNests> {
  void runOnOperation() override {
    llvm::for_each(functionsOf(getOperation()), fuse);
  }
};

} // namespace
} // namespace codegen
} // namespace epl
