// The order in which GPUs launch a pipeline's messages.

#include "Execution/LaunchOrder.h"
#include "Helpers.h"

namespace epl::runtime {
namespace {

Instruction send(int stage, int tag) { return {SendOp{{stage, tag, 8, 0}}}; }
Instruction receive(int stage, int tag) {
  return {ReceiveOp{{stage, tag, 8, 0}}};
}
Instruction earlyReceive(int stage, int tag) {
  return {ReceiveOp{{stage, tag, 8, 0}, 64}};
}
Instruction work() { return {KernelOp{}}; }
Instruction collective() { return {CollectiveOp{}}; }

Function once(const std::vector<Instruction> &instructions) {
  return {.instructions = instructions, .schedule = {{0, instructions.size()}}};
}

/// For each stage, its sends and receives as "s" or "r", the tag, and where it
/// launches them.
std::vector<std::string> planOf(const std::vector<Function> &functions) {
  Program program;
  for (const Function &function : functions)
    program.stages.push_back({.functions = {{"train", function}}});
  std::vector<std::string> texts;
  for (const auto &plan : planMessages(program, "train")) {
    texts.emplace_back();
    for (const PlannedMessage &each : plan) {
      const auto *op = &each.instruction->op;
      const auto *sent = std::get_if<SendOp>(op);
      texts.back() += sent != nullptr
                          ? "s" + std::to_string(sent->tag)
                          : "r" + std::to_string(std::get<ReceiveOp>(*op).tag);
      texts.back() += "@" + std::to_string(each.position) + " ";
    }
  }
  return texts;
}

TEST(LaunchOrder, MessagesStayWhereTheyAreIfBothEndsAgree) {
  EXPECT_THAT(planOf({once({send(1, 0), collective(), work(), send(1, 1)}),
                      once({receive(0, 0), collective(), receive(0, 1)})}),
              ElementsAre("s0@1 s1@4 ", "r0@0 r1@2 "));
}

TEST(LaunchOrder, OfTwoSendsThatCrossOneGivesWay) {
  EXPECT_THAT(planOf({once({send(1, 0), work(), work(), receive(1, 1)}),
                      once({send(0, 1), receive(0, 0)})}),
              ElementsAre("s0@2 r1@3 ", "r0@1 s1@2 "));
}

TEST(LaunchOrder, SendsFollowTheOrderOfTheirReceives) {
  EXPECT_THAT(planOf({once({send(1, 0), work(), send(1, 1)}),
                      once({receive(0, 1), receive(0, 0)})}),
              ElementsAre("s1@3 s0@3 ", "r1@0 r0@1 "));
}

TEST(LaunchOrder, AReceiveWithALandingStartsWhenItsMessageIsSent) {
  Function sender = once({work(), send(1, 0)});
  EXPECT_THAT(planOf({sender, once({work(), work(), work(), receive(0, 0)})}),
              ElementsAre("s0@2 ", "r0@3 "));
  EXPECT_THAT(
      planOf({sender, once({work(), work(), work(), earlyReceive(0, 0)})}),
      ElementsAre("s0@2 ", "r0@1 "));
}

TEST(LaunchOrder, ALandingTakesOneMessageAtATime) {
  Function sender{.instructions = {send(1, 0)},
                  .schedule = {{0, 1, 0, 0}, {0, 1, 1, 1}},
                  .slotCount = 2};
  Function receiver{.instructions = {work(), earlyReceive(0, 0), work()},
                    .schedule = {{0, 3, 0, 0}, {0, 3, 1, 0}}};
  EXPECT_THAT(planOf({sender, receiver}),
              ElementsAre("s0@1 s0@2 ", "r0@0 r0@2 "));
}

TEST(LaunchOrder, NoSendIsDelayedPastTheReuseOfItsSlot) {
  // The second stage takes the last message first.
  Function sender{.instructions = {send(1, 0), send(1, 1)},
                  .schedule = {{0, 1, 0, 0}, {1, 2, 1, 1}},
                  .frame = {0, 8},
                  .slotCount = 2};
  Function receiver = once({receive(0, 1), receive(0, 0)});
  EXPECT_THAT(planOf({sender, receiver}),
              ElementsAre("s1@2 s0@2 ", "r1@0 r0@1 "));
  sender.schedule.back().slot = 0;
  EXPECT_THAT(errorOf([&] { planOf({sender, receiver}); }),
              HasSubstr("stage 0 would never end 'train'"));
}

} // namespace
} // namespace epl::runtime
