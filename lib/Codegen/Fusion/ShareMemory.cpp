// Saves memory and its traffic: values that stay inside a kernel get no buffer,
// and results overwrite what they were computed from.

#include "Schedule.h"

using namespace mlir;

namespace epl::codegen {

namespace {
struct Lifetime {
  size_t first, last;
};
} // namespace

using Lifetimes = DenseMap<const Buffer *, Lifetime>;

static bool touches(const Nest &nest, const Buffer *buffer) {
  return llvm::any_of(nest.accesses, [&](const Access &access) {
    return access.buffer == buffer;
  });
}

/// Whether each task stays within its own run of the buffer.
static bool staysInRun(const Nest &nest, const Buffer *buffer, int64_t tasks) {
  return llvm::all_of(nest.accesses, [&](const Access &access) {
    return access.buffer != buffer ||
           access.address.matchingRuns(nest.parallel, buffer->count) % tasks ==
               0;
  });
}

static void makePrivate(Kernel &kernel, size_t step, const Lifetimes &lifetimes,
                        int64_t bytesLeft) {
  for (const Nest &nest : kernel.nests) {
    for (const Store &store : nest.stores) {
      Buffer *buffer = store.buffer;
      Lifetime lifetime = lifetimes.lookup(buffer);
      if (buffer->isPrivate || buffer->host || buffer->updates ||
          lifetime.first != step || lifetime.last != step)
        continue;
      // The emitter keeps such a value in a register.
      bool staysInNest = nest.kind == Nest::Kind::Assign &&
                         llvm::count_if(kernel.nests, [&](const Nest &each) {
                           return touches(each, buffer);
                         }) == 1;
      int64_t bytes = staysInNest ? 0 : buffer->bytes() / kernel.tasks;
      if (staysInNest || (bytes <= bytesLeft &&
                          llvm::all_of(kernel.nests, [&](const Nest &each) {
                            return staysInRun(each, buffer, kernel.tasks);
                          }))) {
        buffer->isPrivate = true;
        bytesLeft -= bytes;
      }
    }
  }
}

/// Whether `result`, of which the kernel is the first writer, can overwrite
/// `old` there: each element is read for the last time before it is written.
static bool canOverwrite(const Kernel &kernel, const Buffer *result,
                         const Buffer *old) {
  const auto *writer = llvm::find_if(ArrayRef(kernel.nests), [&](auto &nest) {
    return touches(nest, result);
  });
  Index each(writer->parallel);
  if (writer->kind != Nest::Kind::Assign || old->element != result->element ||
      old->count != result->count || writer->parallel.range != result->count)
    return false;
  for (const Nest &nest : kernel.nests) {
    if (&nest < writer && !staysInRun(nest, old, kernel.tasks))
      return false;
    for (const Access &access : nest.accesses) {
      if (access.buffer == old && (access.writes || &nest > writer))
        return false;
      if (&nest == writer && access.address != each &&
          (access.buffer == old || access.buffer == result))
        return false;
    }
  }
  return true;
}

static void overwriteInputs(const Kernel &kernel, size_t step,
                            const Lifetimes &lifetimes) {
  llvm::SmallPtrSet<const Buffer *, 4> taken;
  for (const Nest &nest : kernel.nests) {
    for (const Store &store : nest.stores) {
      Buffer *result = store.buffer;
      if (result->isPrivate || result->updates ||
          lifetimes.lookup(result).first != step)
        continue;
      for (const Access &access : nest.accesses) {
        Buffer *old = access.buffer;
        // A result that lives on in a bucket would keep all of it alive.
        bool inBucket = old->host && old->host->count != old->count;
        if (!result->host && !old->isGlobal() && !old->updates && !inBucket &&
            lifetimes.lookup(old).last == step &&
            canOverwrite(kernel, result, old) && taken.insert(old).second)
          result->host = old;
      }
    }
  }
}

void Schedule::shareMemory() {
  Lifetimes lifetimes;
  for (auto [index, step] : llvm::enumerate(steps))
    for (const Buffer *buffer : llvm::make_first_range(step.uses))
      lifetimes.try_emplace(buffer, index, index).first->second.last = index;

  for (auto &[buffer, lifetime] : lifetimes) {
    // Every micro-batch reads what the prologue has left.
    if (sections.size() > 1 && lifetime.first < sections[1] &&
        lifetime.last >= sections[1])
      lifetime.last = std::max(lifetime.last, sections.back());
    if (buffer->isSent)
      lifetime.last = steps.size();
  }

  for (Buffer &buffer : buffers) {
    if (!buffer.updates)
      continue;
    size_t written = lifetimes.lookup(&buffer).first;
    auto old = lifetimes.find(buffer.updates);
    auto *kernel = std::get_if<Kernel>(&steps[written].work);
    if (old == lifetimes.end() || old->second.last < written ||
        (old->second.last == written && kernel &&
         canOverwrite(*kernel, &buffer, buffer.updates)))
      buffer.host = buffer.updates;
  }

  for (auto [index, step] : llvm::enumerate(steps)) {
    if (auto *kernel = std::get_if<Kernel>(&step.work)) {
      makePrivate(*kernel, index, lifetimes,
                  targetOf(kernel->nests.front()).maxPrivateBytes);
      overwriteInputs(*kernel, index, lifetimes);
    }
  }
}

} // namespace epl::codegen
