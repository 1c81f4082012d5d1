// Fuses each loop nest into a recent kernel that shares its data.

#include "Schedule.h"

#include "Loops.h"

#include <numeric>

using namespace mlir;

namespace epl::codegen {

/// Moving work further up would keep its results alive for too long.
constexpr size_t stepsSearched = 8;
/// Bounds the time that one kernel takes to compile.
constexpr size_t maxNests = 16;
/// A GPU kernel takes 4 KiB of arguments.
constexpr size_t maxBuffers = 384;
/// More streams than this defeat the prefetchers.
constexpr size_t maxMergedStores = 6;

void Schedule::listAccesses(Nest &nest) const {
  nest.accesses.clear();
  SmallVector<const Scalar *> values;
  Coordinates addresses;
  for (const Store &store : nest.stores) {
    nest.accesses.push_back({store.buffer, store.address, /*writes=*/true});
    values.push_back(store.value);
    addresses.push_back(store.address);
  }
  formulas.walk(values, addresses, [&](const Scalar &scalar) {
    if (scalar.kind == Scalar::Kind::Load)
      nest.accesses.push_back({scalar.buffer, scalar.index, /*writes=*/false});
  });
}

static bool dependsOn(const Nest &nest, const Step &step) {
  return llvm::any_of(nest.accesses, [&](const Access &access) {
    return access.writes ? step.touches(access.buffer)
                         : step.writes(access.buffer);
  });
}

static bool sharesData(const Nest &nest, const Step &step) {
  return dependsOn(nest, step) ||
         llvm::any_of(nest.accesses, [&](const Access &access) {
           return step.touches(access.buffer) &&
                  2 * access.buffer->count > nest.work();
         });
}

/// The most tasks that keep the nest's accesses to a buffer apart.
static int64_t tasksOn(const Nest &nest, const Buffer *buffer) {
  int64_t tasks = nest.parallel.range;
  for (const Access &access : nest.accesses)
    if (access.buffer == buffer)
      tasks = std::gcd(
          tasks, access.address.matchingRuns(nest.parallel, buffer->count));
  return tasks;
}

/// Whether `next` can run in the same iterations as `last`.
static bool canMerge(const Nest &last, const Nest &next) {
  if (last.kind != Nest::Kind::Assign || next.kind != Nest::Kind::Assign ||
      last.parallel != next.parallel || last.stores.size() >= maxMergedStores)
    return false;
  for (const Access &earlier : last.accesses)
    for (const Access &later : next.accesses)
      if (earlier.buffer == later.buffer &&
          (later.writes ||
           (earlier.writes && earlier.address != later.address)))
        return false;
  return true;
}

static void noteUses(Step &step, const Nest &nest) {
  for (const Access &access : nest.accesses)
    step.uses[access.buffer] |= access.writes;
}

bool Schedule::join(Step &step, const Nest &nest) {
  auto *kernel = std::get_if<Kernel>(&step.work);
  if (!kernel || kernel->nests.size() >= maxNests ||
      step.uses.size() + nest.accesses.size() > maxBuffers ||
      !sharesData(nest, step))
    return false;

  int64_t tasks = std::gcd(kernel->tasks, nest.parallel.range);
  int64_t work = nest.work();
  for (const Nest &member : kernel->nests) {
    work = std::max(work, member.work());
    for (const Access &access : nest.accesses)
      if (access.writes ? step.touches(access.buffer)
                        : step.writes(access.buffer))
        tasks = std::gcd(tasks, std::gcd(tasksOn(member, access.buffer),
                                         tasksOn(nest, access.buffer)));
  }
  // On a GPU each task has many threads, and another kernel costs more.
  const Target &target = targetOf(nest);
  if (work / (target.isGpu ? tasks : 1) >= minParallelWork &&
      tasks < target.minTasks &&
      tasks < std::max(kernel->tasks, nest.parallel.range))
    return false;

  kernel->tasks = tasks;
  noteUses(step, nest);
  if (Nest &last = kernel->nests.back(); canMerge(last, nest)) {
    last.stores.append(nest.stores);
    listAccesses(last);
  } else {
    kernel->nests.push_back(nest);
  }
  return true;
}

void Schedule::append(Nest nest) {
  listAccesses(nest);
  for (const Access &access : nest.accesses)
    awaitBuffer(access.buffer);
  for (Step &step : llvm::reverse(MutableArrayRef(steps)
                                      .drop_front(sections.back())
                                      .take_back(stepsSearched))) {
    if (join(step, nest))
      return;
    if (dependsOn(nest, step))
      break;
  }
  noteUses(steps.emplace_back(Kernel{{nest}, nest.parallel.range}), nest);
}

void Schedule::append(Action action) {
  for (const View &view : llvm::concat<View>(action.reads, action.writes))
    awaitBuffer(view.buffer);
  push(std::move(action));
}

void Schedule::push(Action action) {
  Step step;
  for (const View &view : action.reads)
    step.uses[view.buffer] = false;
  for (const View &view : action.writes)
    step.uses[view.buffer] = true;
  step.work = std::move(action);
  steps.push_back(std::move(step));
}

void Schedule::awaitBuffer(const Buffer *buffer) {
  auto wait = llvm::find_if(deferred, [&](const Action &action) {
    return llvm::any_of(
        action.writes, [&](const View &view) { return view.buffer == buffer; });
  });
  if (wait == deferred.end())
    return;
  push(std::move(*wait));
  deferred.erase(wait);
}

// A GPU keeps the smallest tasks, and groups them into blocks.
void Schedule::settleTasks(Kernel &kernel) const {
  if (!targetOf(kernel.nests.front()).isGpu)
    kernel.tasks = chooseTasks(kernel, formulas);
}

void Schedule::copy(Buffer *from, Buffer *to, Location loc) {
  Variable all = formulas.counter(ParallelCounter, from->count);
  Nest nest{Nest::Kind::Assign, loc, all, formulas.counter(SerialCounter, 1)};
  nest.stores.push_back({to, all, formulas.load(from, all)});
  listAccesses(nest);
  Kernel kernel{{nest}, all.range};
  settleTasks(kernel);
  noteUses(steps.emplace_back(std::move(kernel)), nest);
}

void Schedule::awaitAll() {
  for (Action &wait : deferred)
    push(std::move(wait));
  deferred.clear();
}

void Schedule::beginSection(Action mark) {
  awaitAll();
  sections.push_back(steps.size());
  push(std::move(mark));
}

void Schedule::finish() {
  awaitAll();
  for (Step &step : steps)
    if (auto *kernel = std::get_if<Kernel>(&step.work))
      settleTasks(*kernel);
  shareMemory();
  // What could not be updated in place, because its old value was still needed.
  for (Buffer &buffer : buffers)
    if (buffer.updates && buffer.host != buffer.updates)
      copy(&buffer, buffer.updates,
           UnknownLoc::get(buffer.element.getContext()));
}

} // namespace epl::codegen
