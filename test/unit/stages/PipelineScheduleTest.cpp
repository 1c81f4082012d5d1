// The schedules' lengths and slots, and the deadlock verifier.

#include "epl/Transforms/PipelineSchedule.h"

#include <gmock/gmock.h>

#include <set>

namespace epl {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr const char *strategies[] = {"PreferForward", "PreferBackward",
                                      "PreferBackwardOptimizer", "Interleaved",
                                      "ZeroBubble"};

/// Equal stages, whose forward pass takes 1 and backward pass 2. Each chunk
/// exchanges values with those up to `reach` away.
PipelineSchedule pipeline(llvm::StringRef strategy, int64_t count,
                          int64_t microBatches, int64_t reach = 1) {
  int64_t chunks = strategy == "Interleaved" ? 2 * count : count;
  bool defers = strategy == "ZeroBubble";
  double unit = chunks > count ? 0.5 : 1;
  PipelineSchedule stages(count, {{{Phase::Prologue}}});
  auto add = [&](Phase phase, int64_t chunk, int64_t direction, double flops) {
    Section section{phase, chunk, {}, flops};
    for (bool isSend : {false, true}) {
      for (int64_t far = 1; far <= reach && direction != 0; ++far) {
        int64_t other = chunk + (isSend ? far : -far) * direction;
        int64_t tag = isSend ? chunk * chunks + other : other * chunks + chunk;
        if (other >= 0 && other < chunks && far % count != 0)
          section.messages.push_back({isSend, other % count, tag});
      }
    }
    stages[chunk % count].sections.push_back(section);
  };
  for (int64_t chunk = 0; chunk < chunks; ++chunk)
    add(Phase::Forward, chunk, 1, unit);
  for (int64_t chunk = chunks - 1; chunk >= 0; --chunk) {
    add(Phase::Backward, chunk, -1, defers ? unit : 2 * unit);
    if (defers)
      add(Phase::Weights, chunk, 0, unit);
  }
  for (StagePlan &stage : stages)
    stage.sections.push_back({Phase::Update});
  schedule(stages, strategy, microBatches);
  return stages;
}

double lengthOf(llvm::StringRef strategy) {
  double length = 0;
  for (const std::vector<Timing> &stage : simulate(pipeline(strategy, 4, 8)))
    length = std::max(length, stage.back().end);
  return length;
}

std::vector<int64_t> slotsOf(const PipelineSchedule &stages) {
  std::vector<int64_t> slots;
  for (const StagePlan &stage : stages)
    slots.push_back(
        std::ranges::max(stage.entries, {}, &epl::ScheduleEntry::slot).slot +
        1);
  return slots;
}

TEST(Schedules, HaveTheirKnownLengths) {
  EXPECT_EQ(lengthOf("PreferForward"), 33);
  EXPECT_EQ(lengthOf("PreferBackward"), 33);
  EXPECT_EQ(lengthOf("PreferBackwardOptimizer"), 33);
  EXPECT_EQ(lengthOf("Interleaved"), 28.5);
  EXPECT_EQ(lengthOf("ZeroBubble"), 27);
}

TEST(Schedules, HoldFewMicroBatches) {
  EXPECT_THAT(slotsOf(pipeline("PreferForward", 4, 8)),
              ElementsAre(8, 8, 8, 8));
  EXPECT_THAT(slotsOf(pipeline("PreferBackwardOptimizer", 4, 64)),
              ElementsAre(5, 4, 3, 2));
  EXPECT_THAT(slotsOf(pipeline("ZeroBubble", 4, 64)), ElementsAre(4, 4, 4, 4));
  EXPECT_THAT(slotsOf(pipeline("Interleaved", 4, 64)),
              testing::Each(testing::Le(12)));
  for (int64_t count = 1; count <= 8; ++count) {
    for (int64_t microBatches = 2; microBatches <= 20; ++microBatches) {
      std::vector<int64_t> slots =
          slotsOf(pipeline("PreferBackward", count, microBatches));
      for (int64_t stage = 0; stage < count; ++stage)
        EXPECT_LE(slots[stage], count - stage)
            << count << " stages, " << microBatches << " micro-batches";
    }
  }
}

TEST(Schedules, RunEverythingOnceWithoutDeadlock) {
  for (const char *strategy : strategies) {
    for (int64_t count = 2; count <= 6; ++count) {
      for (int64_t microBatches = 2; microBatches <= 14; ++microBatches) {
        SCOPED_TRACE(testing::Message() << strategy << ", " << count
                                        << " stages, " << microBatches);
        PipelineSchedule stages =
            pipeline(strategy, count, microBatches, /*reach=*/3);
        EXPECT_THAT(findDeadlock(stages), IsEmpty());
        for (const StagePlan &stage : stages) {
          std::set<std::pair<size_t, int64_t>> distinct;
          for (epl::ScheduleEntry run : stage.entries)
            distinct.emplace(run.section, run.microBatch);
          EXPECT_EQ(distinct.size(), stage.entries.size());
          EXPECT_EQ(distinct.size(),
                    2 + (stage.sections.size() - 2) * microBatches);
        }
      }
    }
  }
}

TEST(Deadlock, NamesABackwardBeforeItsForward) {
  PipelineSchedule stages = pipeline("PreferBackward", 3, 4);
  // Stage 1 asks for a gradient before it has sent anything on.
  std::swap(stages[1].entries[1], stages[1].entries[3]);
  EXPECT_THAT(findDeadlock(stages),
              ElementsAre("stage 1, at step 1 (backward of micro-batch 0), "
                          "waits to receive tag 7 from stage 2",
                          "stage 2, at step 1 (forward of micro-batch 0), "
                          "waits to receive tag 5 from stage 1"));
}

TEST(Deadlock, NamesASlotTakenWhileItsSendIsWaiting) {
  PipelineSchedule stages = pipeline("PreferForward", 2, 2);
  // Stage 0 wants micro-batch 0's slot back, while stage 1 waits for more.
  stages[0].entries[2].slot = 0;
  stages[0].sections[1].messages.push_back({true, 1, 9});
  stages[1].sections[2].messages.push_back({false, 0, 9});
  EXPECT_THAT(findDeadlock(stages),
              ElementsAre("stage 0, at step 2 (forward of micro-batch 1), "
                          "waits for tag 9 to be received by stage 1",
                          "stage 1, at step 2 (forward of micro-batch 1), "
                          "waits to receive tag 1 from stage 0"));
}

TEST(Deadlock, NamesAMessageThatNobodyTakes) {
  PipelineSchedule stages = pipeline("PreferBackward", 2, 2);
  stages[1].sections.back().messages.push_back({true, 0, 9});
  EXPECT_THAT(
      findDeadlock(stages),
      ElementsAre(
          "stage 1, at the end, waits for tag 9 to be received by stage 0",
          "stage 0 has finished"));
}

} // namespace
} // namespace epl
