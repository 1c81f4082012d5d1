// The manifest, the executor and the placement of threads.

#include "Execution/Executor.h"
#include "Helpers.h"
#include "Support/Processors.h"
#include "epl/Support/Random.h"

#include <omp.h>

namespace epl::runtime {
namespace {

void countVisits(void *const *buffers, int64_t begin, int64_t end) {
  for (int64_t task = begin; task < end; ++task)
    ++static_cast<int64_t *>(buffers[0])[task];
}

/// `more` is added to the function.
std::string stageOf(int width, const std::string &instructions,
                    const std::string &more = "") {
  return R"({"width": )" + std::to_string(width) +
         R"(, "arena_bytes": 64, "functions": {"train": {"whole_batches": true, )" +
         more + R"("instructions": [)" + instructions + "]}}}";
}

Program programOfStages(const std::string &stages) {
  static constexpr EplKernel kernel = countVisits;
  std::string manifest =
      R"({"replicas": 2, "batch_size": 2, "learning_rates": [1, 1], "stages": [)" +
      stages + "]}";
  return parseProgram({manifest.c_str(), &kernel, nullptr});
}

Program programOf(const std::string &instructions) {
  return programOfStages(stageOf(1, instructions));
}

std::vector<int64_t> arenaAfter(const std::string &instructions,
                                const StepValues &values = {}) {
  auto device = createCpuDevice(64);
  Network solo;
  Executor(programOf(instructions), "train", *device, solo)
      .run(values, nullptr);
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
      {"op": "all_gather", "axis": "data", "event": 0, "bytes": 8, "source": 0, "offset": 32},
      {"op": "wait", "event": 0},
      {"op": "all_gather", "axis": "data", "event": 0, "bytes": 8, "source": 24, "offset": 40},
      {"op": "wait", "event": 0})",
                 {3, 11, 20, rates}),
      ElementsAre(3, key, std::bit_cast<int32_t>(0.5F), 20, 3, 20, 0, 0));
}

/// Notes what it is asked, and finishes each transfer when it is first waited
/// for.
struct Recorder final : Messenger {
  explicit Recorder(std::string &notes) : notes(notes) {}

  Ticket startSend(int rank, int tag, std::span<const std::byte>) override {
    return note("send", rank, tag);
  }
  Ticket startReceive(int rank, int tag, std::span<std::byte>) override {
    return note("receive", rank, tag);
  }
  bool isDone(Ticket ticket) const override {
    notes += "wait " + std::to_string(ticket) + "; ";
    return true;
  }
  bool advance() override { return false; }
  void flush() override {}

  Ticket note(const std::string &what, int rank, int tag) {
    notes +=
        what + " " + std::to_string(rank) + "/" + std::to_string(tag) + "; ";
    return tickets++;
  }

  std::string &notes;
  Ticket tickets = 0;
};

TEST(Executor, FollowsTheScheduleBetweenStagesOfDifferentWidths) {
  Program program = programOfStages(
      stageOf(1, "") + "," +
      stageOf(
          2, R"({"op": "section"},
      {"op": "scalar", "kind": "rank", "index": 2, "offset": 16},
      {"op": "send", "stage": 2, "tag": 7, "bytes": 8, "offset": 16},
      {"op": "section"},
      {"op": "scalar", "kind": "rank", "index": 1, "offset": 0},
      {"op": "send", "stage": 0, "tag": 8, "bytes": 8, "offset": 0},
      {"op": "receive", "stage": 0, "tag": 9, "bytes": 8, "offset": 8})",
          R"("frame": {"offset": 16, "bytes": 16}, "schedule": [0,0,0, 0,1,1, 1,1,1, 0,2,0],)") +
      "," + stageOf(4, ""));
  std::string notes;
  Network network(program.placeOf(9), createSoloCommunicator(),
                  createSoloCommunicator(), std::make_unique<Recorder>(notes),
                  /*oversubscribed=*/false);
  auto device = createCpuDevice(64);
  Executor(program, "train", *device, network).run({}, nullptr);
  EXPECT_EQ(
      notes,
      "send 11/7; send 13/7; send 11/7; send 13/7; receive 7/9; wait 4; "
      "wait 0; wait 1; send 11/7; send 13/7; wait 2; wait 3; wait 5; wait 6; ");
  std::vector<int64_t> arena(5);
  device->read(0, std::as_writable_bytes(std::span(arena)));
  EXPECT_THAT(arena, ElementsAre(1, 0, 2, 0, 1));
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
      R"({"op": "all_gather", "axis": "data", "event": 1, "bytes": 8, "source": 0, "offset": 8})";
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
          {R"({"op": "check_indices", "dtype": "f32", "count": 1, "offset": 0, "limit": 1, "what": "label"})",
           "indices cannot be f32"},
          {R"({"op": "kernel", "index": 0, "tasks": 1, "buffers": [60], "sizes": [8]})",
           "8 bytes at offset 60 lie outside"},
          {R"({"op": "kernel", "index": 0, "tasks": 1, "buffers": [0], "sizes": [8, 8]})",
           "one size for each buffer"},
          {R"({"op": "wait", "event": 1})", "event 1 is not running"},
          {R"({"op": "scalar", "kind": "rank", "index": 99, "offset": 0})",
           "there is no axis 99"},
          {R"({"op": "send", "stage": 0, "tag": 1, "bytes": 8, "offset": 0})",
           "cannot pass to or from stage 0"},
          {gather + R"(, {"op": "section"}, {"op": "wait", "event": 1})",
           "event 1 within its section"},
          {gather, "nothing waits for event 1"},
          {gather + "," + gather, "event 1 is started twice"}})
    EXPECT_THAT(errorOf([&] { programOf(instructions); }), HasSubstr(message));
}

TEST(Manifest, SchedulesAndStagesAreChecked) {
  std::string section = R"({"op": "section"})";
  std::string step = R"({"op": "scalar", "kind": "step", "offset": 4})";
  std::string frame = R"("frame": {"offset": 8, "bytes": 32},)";
  auto holding = [](const std::string &more) {
    return R"({"width": 2, "arena_bytes": 64, "functions": {}, "state": [{"name": "w", "role": "weight", "dtype": "f32", "shape": [2], "offset": 0)" +
           more + "}]}";
  };
  auto listing = [](const std::string &key, const std::string &type) {
    return stageOf(
        1, "",
        '"' + key +
            R"(": [{"name": "x", "shape": [1], "offset": 0, "dtype": ")" +
            type + R"("}],)");
  };
  for (const auto &[stages, message] :
       std::vector<std::pair<std::string, std::string>>{
           {"", "there is no stage"},
           {stageOf(0, ""), "cannot be 0 ranks wide"},
           {stageOf(1, step, R"("schedule": [],)"), "before the first section"},
           {stageOf(1, section, R"("schedule": [0],)"),
            "not a list of triples"},
           {stageOf(1, section, R"("schedule": [1,0,0],)"),
            "cannot run section 1"},
           {stageOf(1, section, frame + R"("schedule": [0,0,1],)"),
            "outside the arena"},
           {stageOf(1, step, frame), "straddle an end of the frame"},
           {holding(R"(, "shard": {"dim": 0, "groups": 1, "size": 5})"),
            "do not make up the whole"},
           {holding("") + "," + holding(""), "'w' is listed twice"},
           {holding("") + "," + stageOf(1, ""), "different functions"},
           {stageOf(1, "") + "," + listing("outputs", "f32"), "only stage 0"},
           {listing("inputs", "f32") + "," + listing("inputs", "i32"),
            "disagree on the input 'x'"}})
    EXPECT_THAT(errorOf([&] { programOfStages(stages); }), HasSubstr(message));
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
