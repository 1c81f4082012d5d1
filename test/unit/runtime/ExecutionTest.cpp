// The manifest, the executor and the placement of threads.

#include "Execution/Executor.h"
#include "Execution/Host.h"
#include "Helpers.h"
#include "epl/Support/Random.h"

#include <omp.h>

namespace epl::runtime {
namespace {

void countVisits(void *const *buffers, int64_t begin, int64_t end) {
  for (int64_t task = begin; task < end; ++task)
    ++static_cast<int64_t *>(buffers[0])[task];
}

Program programOf(const std::string &instructions) {
  static constexpr EplKernel kernel = countVisits;
  std::string manifest =
      R"({"ranks": 1, "batch_size": 1, "arena_bytes": 64, "learning_rates": [1, 1], "functions": {"train": {"inputs": [], "outputs": [], "whole_batches": true, "instructions": [)" +
      instructions + "]}}}";
  return parseProgram({manifest.c_str(), &kernel, nullptr});
}

std::vector<int64_t> arenaAfter(const std::string &instructions,
                                const StepValues &values = {}) {
  Program program = programOf(instructions);
  auto device = createCpuDevice(program.arenaBytes);
  auto solo = createSoloCommunicator();
  Executor(program.functions["train"], *device, *solo).run(values, nullptr);
  std::vector<int64_t> arena(8);
  device->read(0, std::as_writable_bytes(std::span(arena)));
  return arena;
}

TEST(Executor, RunsEachTaskOnce) {
  for (int threads : {1, 3, 9}) {
    omp_set_num_threads(threads);
    EXPECT_THAT(
        arenaAfter(
            R"({"op": "kernel", "index": 0, "tasks": 7, "buffers": [8]})"),
        ElementsAre(0, 1, 1, 1, 1, 1, 1, 1));
  }
  omp_set_num_threads(1);
}

TEST(Executor, StoresScalarsAndReusesEvents) {
  std::vector<double> rates{1, 0.5};
  auto key = static_cast<int64_t>(random::streamKey(11, 3, 2));
  EXPECT_THAT(
      arenaAfter(R"({"op": "scalar", "kind": "step", "offset": 0},
      {"op": "scalar", "kind": "key", "index": 2, "offset": 8},
      {"op": "scalar", "kind": "learning_rate", "index": 1, "offset": 16},
      {"op": "scalar", "kind": "valid_rows", "offset": 24},
      {"op": "all_gather", "event": 0, "bytes": 8, "source": 0, "offset": 32},
      {"op": "wait", "event": 0},
      {"op": "all_gather", "event": 0, "bytes": 8, "source": 24, "offset": 40},
      {"op": "wait", "event": 0})",
                 {3, 11, 20, rates}),
      ElementsAre(3, key, std::bit_cast<int32_t>(0.5F), 20, 3, 20, 0, 0));
}

TEST(Executor, NamesWhatFailedAndWhere) {
  EXPECT_EQ(errorOf([] {
              arenaAfter(R"({"op": "scalar", "kind": "valid_rows", "offset": 8},
      {"op": "check_indices", "dtype": "i32", "count": 3, "offset": 0, "limit": 5, "what": "index", "location": "m.py:1"})",
                         {0, 0, 5, {}, 10});
            }),
            "m.py:1: index 5 is out of range in examples 10 to 14: it must be "
            "at least 0 and less than 5");
  EXPECT_THAT(
      errorOf([] {
        arenaAfter(
            R"({"op": "call", "routine": "fft", "inputs": [], "outputs": [], "location": "m.py:2"})");
      }),
      HasSubstr("m.py:2: cannot prepare fft"));
  EXPECT_THAT(errorOf([] { createCpuDevice(int64_t{1} << 60); }),
              HasSubstr("cannot allocate"));
}

TEST(Manifest, BreachesOfTheContractAreErrors) {
  std::string gather =
      R"({"op": "all_gather", "event": 1, "bytes": 8, "source": 0, "offset": 8})";
  for (
      const auto &[instructions, message] :
      std::vector<std::pair<std::string, std::string>>{
          {R"({"op": "jump"})", "unknown instruction 'jump'"},
          {R"({"op": "scalar", "kind": "time", "offset": 0})",
           "unknown value 'time'"},
          {R"({"op": "scalar", "kind": "step", "offset": 60})",
           "8 bytes at offset 60 lie outside"},
          {R"({"op": "scalar", "kind": "learning_rate", "index": 2, "offset": 0})",
           "no parameter group 2"},
          {R"({"op": "check_indices", "dtype": "f32", "count": 1, "offset": 0})",
           "indices cannot be f32"},
          {R"({"op": "wait", "event": 1})", "event 1 is not running"},
          {gather, "nothing waits for event 1"},
          {gather + "," + gather, "event 1 is started twice"}})
    EXPECT_THAT(errorOf([&] { programOf(instructions); }), HasSubstr(message));
}

TEST(Threads, ShareTheCoresOut) {
  using Bindings = std::vector<std::vector<int>>;
  CpuShare share{{{0, 4}, {1, 5}, {2, 6}, {3, 7}}, std::nullopt, 2, 1};
  EXPECT_EQ(planThreads(share, std::nullopt).bindings,
            (Bindings{{2, 6}, {3, 7}}));
  EXPECT_EQ(planThreads(share, 1).bindings, (Bindings{{2, 6, 3, 7}}));
  EXPECT_EQ(planThreads(share, 4).bindings, (Bindings{{2}, {6}, {3}, {7}}));
  EXPECT_TRUE(planThreads(share, 5).isOversubscribed());
  share.quota = 2;
  EXPECT_EQ(planThreads(share, std::nullopt).threads, 1);
  share.sharers = 9;
  EXPECT_EQ(planThreads(share, std::nullopt).threads, 1);
}

TEST(Threads, AllFlushSubnormals) {
  // In a process of its own, as the setting would stay.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto countFlushing = [] {
    startThreads({3});
    int flushing = 0;
#pragma omp parallel reduction(+ : flushing)
    {
      volatile float small = 0x1p-120F;
      flushing += std::bit_cast<uint32_t>(small * 0x1p-10F) == 0 ? 1 : 0;
    }
    return flushing;
  };
  EXPECT_EXIT(_exit(countFlushing()), testing::ExitedWithCode(3), "");
}

} // namespace

} // namespace epl::runtime
