// The five schedules, and the slots that their micro-batches take.

#include "epl/Transforms/PipelineSchedule.h"

#include "epl/Dialect/EPL/Time.h"

#include <cmath>
#include <map>
#include <set>

using namespace mlir;

namespace epl {

static bool repeats(const Section &section) {
  return isPerMicroBatch(section.phase);
}

static std::vector<size_t> sectionsIn(const StagePlan &stage, Phase phase) {
  std::vector<size_t> found;
  for (auto [index, section] : llvm::enumerate(stage.sections))
    if (section.phase == phase)
      found.push_back(index);
  return found;
}

// Every schedule is some forwards to warm up, then a forward and a backward in
// turn. They differ in how many, in chunks per stage, and in deferred work.
static void order(StagePlan &stage, int64_t index, int64_t count,
                  StringRef strategy, int64_t microBatches) {
  std::vector<size_t> forward = sectionsIn(stage, Phase::Forward);
  std::vector<size_t> backward = sectionsIn(stage, Phase::Backward);
  std::vector<size_t> weights = sectionsIn(stage, Phase::Weights);
  int64_t chunks = std::ssize(forward), later = count - 1 - index;
  // Interleaving goes round in groups of one micro-batch per stage. A short
  // last group is filled with micro-batches that are then left out.
  int64_t group = chunks > 1 ? count : 1;
  int64_t total = llvm::divideCeilSigned(microBatches, group) * group * chunks;
  auto run = [&](ArrayRef<size_t> sections, int64_t number) {
    int64_t microBatch = number / (group * chunks) * group + number % group;
    if (!sections.empty() && number >= 0 && microBatch < microBatches)
      stage.entries.push_back({sections[number / group % chunks], microBatch});
  };

  int64_t warmUp = later;
  if (chunks > 1)
    warmUp = 2 * later + (chunks - 1) * count;
  else if (count > 1 && strategy == "PreferForward")
    warmUp = total;
  else if (count > 1 && strategy == "PreferBackwardOptimizer")
    warmUp = later + 1;
  warmUp = std::min(warmUp, total);

  stage.entries = {{0}};
  for (int64_t number = 0; number < warmUp; ++number)
    run(forward, number);
  for (int64_t number = 0; number < total; ++number) {
    run(forward, warmUp + number);
    run(backward, number);
    // Later stages put weight gradients off, to fill the end of the step.
    run(weights, number - index);
  }
  for (int64_t number = total - index; number < total; ++number)
    run(weights, number);
  stage.entries.push_back({stage.sections.size() - 1});
}

std::vector<std::vector<Timing>> simulate(const PipelineSchedule &stages) {
  int64_t lastChunk = 0;
  for (const StagePlan &stage : stages)
    for (const Section &section : stage.sections)
      lastChunk = std::max(lastChunk, section.chunk);

  std::vector<std::vector<Timing>> timings(stages.size());
  std::map<std::tuple<Phase, int64_t, int64_t>, double> ends;
  for (bool moved = true; std::exchange(moved, false);) {
    for (auto [stage, done] : llvm::zip(stages, timings)) {
      while (done.size() < stage.entries.size()) {
        ScheduleEntry run = stage.entries[done.size()];
        const Section &section = stage.sections[run.section];
        int64_t before = section.phase == Phase::Forward    ? section.chunk - 1
                         : section.phase == Phase::Backward ? section.chunk + 1
                                                            : -1;
        double start = done.empty() ? 0 : done.back().end;
        if (before >= 0 && before <= lastChunk) {
          auto end = ends.find({section.phase, before, run.microBatch});
          if (end == ends.end())
            break;
          start = std::max(start, end->second);
        }
        done.push_back({start, start + section.flops});
        ends[{section.phase, section.chunk, run.microBatch}] = done.back().end;
        moved = true;
      }
    }
  }
  return timings;
}

// A slot is taken again only once, in an evenly loaded pipeline, its sends have
// been received. Waiting for them then stalls nothing and closes no circle.
static void assignSlots(PipelineSchedule &stages) {
  PipelineSchedule even = stages;
  for (StagePlan &stage : even) {
    bool defers = !sectionsIn(stage, Phase::Weights).empty();
    for (Section &section : stage.sections)
      section.flops = !repeats(section)                             ? 0
                      : section.phase == Phase::Backward && !defers ? 2
                                                                    : 1;
  }
  std::vector<std::vector<Timing>> timings = simulate(even);

  // By stage and micro-batch.
  std::map<std::pair<int64_t, int64_t>, double> heldUntil;
  for (auto [index, stage] : llvm::enumerate(stages)) {
    for (auto [run, timing] : llvm::zip(stage.entries, timings[index])) {
      const Section &section = stage.sections[run.section];
      if (!repeats(section))
        continue;
      auto hold = [&](int64_t holder, double time) {
        double &until = heldUntil[{holder, run.microBatch}];
        until = std::max(until, time);
      };
      hold(index, timing.end);
      for (Message message : section.messages)
        if (!message.isSend)
          hold(message.peer, timing.start);
    }
  }

  for (auto [index, stage] : llvm::enumerate(stages)) {
    std::set<int64_t> unused;
    std::multimap<double, int64_t> busyUntil;
    std::map<int64_t, int64_t> slots;
    for (auto [run, timing] : llvm::zip(stage.entries, timings[index])) {
      if (!repeats(stage.sections[run.section]))
        continue;
      auto [slot, isNew] = slots.try_emplace(run.microBatch);
      if (isNew) {
        while (!busyUntil.empty() && busyUntil.begin()->first <= timing.start)
          unused.insert(busyUntil.extract(busyUntil.begin()).mapped());
        slot->second = unused.empty() ? std::ssize(busyUntil)
                                      : unused.extract(unused.begin()).value();
        busyUntil.emplace(heldUntil[{index, run.microBatch}], slot->second);
      }
      run.slot = slot->second;
    }
  }
}

void schedule(PipelineSchedule &stages, StringRef strategy,
              int64_t microBatches) {
  for (auto [index, stage] : llvm::enumerate(stages)) {
    if (stage.sections.size() == 1)
      stage.entries = {{0}};
    else
      order(stage, index, std::ssize(stages), strategy, microBatches);
  }
  assignSlots(stages);
}

} // namespace epl
