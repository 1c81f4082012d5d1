// The order in which GPUs launch a pipeline's sends.

#include "Execution/LaunchOrder.h"
#include "Helpers.h"

namespace epl::runtime {
namespace {

Instruction send(int stage, int tag) { return {SendOp{{stage, tag, 8, 0}}}; }
Instruction receive(int stage, int tag) {
  return {ReceiveOp{{stage, tag, 8, 0}}};
}
Instruction work() { return {KernelOp{}}; }
Instruction collective() { return {CollectiveOp{}}; }

Function once(const std::vector<Instruction> &instructions) {
  return {.instructions = instructions, .schedule = {{0, instructions.size()}}};
}

/// For each stage, the tags of its sends and where it launches them.
std::vector<std::string> planOf(const std::vector<Function> &functions) {
  Program program;
  for (const Function &function : functions)
    program.stages.push_back({.functions = {{"train", function}}});
  std::vector<std::string> texts;
  for (const std::vector<PlannedSend> &plan : planSends(program, "train")) {
    texts.emplace_back();
    for (const PlannedSend &each : plan)
      texts.back() += std::to_string(each.op->tag) + "@" +
                      std::to_string(each.position) + " ";
  }
  return texts;
}

TEST(LaunchOrder, SendsStayWhereTheyAreIfBothEndsAgree) {
  EXPECT_THAT(planOf({once({send(1, 0), collective(), work(), send(1, 1)}),
                      once({collective(), receive(0, 0), receive(0, 1)})}),
              ElementsAre("0@0 1@3 ", ""));
}

TEST(LaunchOrder, OfTwoSendsThatCrossTheOneNearerToItsReceiveGivesWay) {
  EXPECT_THAT(planOf({once({send(1, 0), work(), work(), receive(1, 1)}),
                      once({send(0, 1), receive(0, 0)})}),
              ElementsAre("0@0 ", "1@1 "));
}

TEST(LaunchOrder, SendsFollowTheOrderOfTheirReceives) {
  EXPECT_THAT(planOf({once({send(1, 0), work(), send(1, 1)}),
                      once({receive(0, 1), receive(0, 0)})}),
              ElementsAre("1@2 0@2 ", ""));
}

TEST(LaunchOrder, NoSendIsDelayedPastTheReuseOfItsSlot) {
  // The second stage takes the last message first.
  Function sender{.instructions = {send(1, 0), send(1, 1)},
                  .schedule = {{0, 1, 0, 0}, {1, 2, 1, 1}},
                  .frame = {0, 8},
                  .slotCount = 2};
  Function receiver = once({receive(0, 1), receive(0, 0)});
  EXPECT_THAT(planOf({sender, receiver}), ElementsAre("1@1 0@1 ", ""));
  sender.schedule.back().slot = 0;
  EXPECT_THAT(errorOf([&] { planOf({sender, receiver}); }),
              HasSubstr("stage 0 would never end 'train'"));
}

} // namespace
} // namespace epl::runtime
