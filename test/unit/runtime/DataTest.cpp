// Datasets, shuffling and the loading of state.

#include "Data/Dataset.h"
#include "Data/Shuffle.h"
#include "Helpers.h"
#include "Weights/Save.h"
#include "Weights/State.h"

#include <cmath>
#include <deque>
#include <numeric>

namespace epl::runtime {
namespace {

using enum ElementType;
using Data = InFolder;

void gather(Dataset &dataset, const std::vector<int64_t> &rows,
            std::vector<float> &values) {
  Dataset::Target target{0, reinterpret_cast<std::byte *>(values.data())};
  dataset.gather(rows, {&target, 1});
}

TEST_F(Data, RowsComeFromSeveralFilesAndTypes) {
  writeTensors("a", {{"x", U8, {2, 2}, std::vector<uint8_t>{0, 1, 2, 3}},
                     {"extra", U8, {}, std::vector<uint8_t>{0}}});
  writeTensors("none", {{"x", F32, {0, 2}, std::vector<float>{}}});
  writeTensors("b", {{"x", F64, {2, 2}, std::vector<double>{4, 5, 6, 7}}});
  Dataset dataset({"a", "none", "b"}, {{"x", ColumnType{F32, {2}}}});
  EXPECT_EQ(dataset.rowCount(), 4);
  std::vector<float> values(10);
  gather(dataset, {1, 2, 3, 3, 0}, values);
  EXPECT_THAT(values, ElementsAre(2, 3, 4, 5, 6, 7, 6, 7, 0, 1));
}

TEST_F(Data, WrongColumnsAreNamed) {
  std::vector<float> values(40000);
  values[39999] = 0.5;
  writeTensors("a", {{"x", F32, {20000, 2}, values},
                     {"y", U8, {1}, std::vector<uint8_t>{0}},
                     {"z", U8, {}, std::vector<uint8_t>{0}}});
  writeTensors("b", {{"y", I8, {1}, std::vector<int8_t>{0}}});
  auto error = [](const std::vector<Dataset::Request> &columns) {
    return errorOf([&] { Dataset({"a", "b"}, columns); });
  };
  EXPECT_EQ(error({{"w"}}), "'a' has no column 'w'; it has 'x', 'y', 'z'");
  EXPECT_EQ(error({{"x", ColumnType{F32, {3}}}}),
            "'a': column 'x' has shape [20000, 2], but must have [20000, 3]");
  EXPECT_EQ(error({{"x"}, {"y"}}),
            "'a': column 'y' has 1 row, but column 'x' has 20000");
  EXPECT_EQ(error({{"y"}}), "column 'y' is u8 in 'a' but i8 in 'b'");
  EXPECT_THAT(error({{"z"}}), HasSubstr("is a single value"));
  EXPECT_THAT(error({}), HasSubstr("reads no column"));

  Dataset dataset({"a"}, {{"x", ColumnType{I32, {2}}}});
  std::vector<int64_t> rows(19999);
  std::iota(rows.begin(), rows.end(), 1);
  EXPECT_EQ(errorOf([&] { gather(dataset, rows, values); }),
            "'a': column 'x', row 19999: the value 0.5 does not fit the "
            "model's type i32");
}

std::vector<int64_t> order(int64_t size, uint64_t seed, int64_t epoch) {
  std::vector<int64_t> rows(size);
  for (int64_t i = 0; i < size; ++i)
    rows[i] = Shuffle(size, seed, epoch)[i];
  return rows;
}

TEST(Shuffle, IsAPermutationThatFollowsSeedAndEpoch) {
  for (int64_t size : {1, 2, 61, 256, 257, 4096, 5000}) {
    std::vector<int64_t> rows = order(size, 3, 1);
    std::ranges::sort(rows);
    for (int64_t i = 0; i < size; ++i)
      ASSERT_EQ(rows[i], i);
  }
  EXPECT_NE(order(61, 3, 1), order(61, 3, 2));
  EXPECT_NE(order(61, 3, 1), order(61, 4, 1));
}

TEST(Shuffle, MakesEveryOrderEquallyLikely) {
  std::map<std::vector<int64_t>, int> counts;
  for (int epoch = 0; epoch < 4800; ++epoch)
    ++counts[order(4, 0, epoch)];
  EXPECT_EQ(counts.size(), 24U);
  for (const auto &[rows, count] : counts)
    EXPECT_NEAR(count, 200, 4 * std::sqrt(200));
}

/// Keeps what is sent to rank 0, so that the ranks can save one after another.
struct Mailbox final : Messenger {
  using Queues = std::map<int, std::deque<std::vector<std::byte>>>;

  Mailbox(Queues &queues, int ownRank) : queues(queues), ownRank(ownRank) {}

  Ticket startSend(int, int, std::span<const std::byte> bytes) override {
    queues[ownRank].emplace_back(bytes.begin(), bytes.end());
    return 0;
  }
  Ticket startReceive(int rank, int, std::span<std::byte> bytes) override {
    if (queues[rank].empty() || queues[rank].front().size() != bytes.size())
      throw std::runtime_error("no such message was sent");
    std::ranges::copy(queues[rank].front(), bytes.begin());
    queues[rank].pop_front();
    return 0;
  }
  bool isDone(Ticket) const override { return true; }
  bool advance() override { return false; }
  void flush() override {}

  Queues &queues;
  int ownRank;
};

class State : public InFolder {
protected:
  using Role = StateTensor::Role;
  using Kind = Initializer::Kind;

  void add(const std::vector<std::string> &names, int64_t size,
           std::optional<Initializer> initializer, Role role = Role::Weight) {
    stage.state.push_back({{names.front(), F32, {size}, stage.arenaBytes},
                           role,
                           names,
                           std::move(initializer)});
    stage.arenaBytes += 4 * size;
  }

  std::vector<float> load(const std::vector<std::string> &paths,
                          uint64_t seed = 0, int position = 0,
                          int replica = 0) {
    device = createCpuDevice(stage.arenaBytes);
    StateLoader(program, paths).load(*device, seed, {replica, 0, position});
    std::vector<float> arena(stage.arenaBytes / 4);
    device->read(0, std::as_writable_bytes(std::span(arena)));
    return arena;
  }

  Program program;
  Stage &stage = program.stages.emplace_back();
  std::unique_ptr<Device> device;
};

TEST_F(State, InitializersHaveTheirMomentsAndAreIndependent) {
  constexpr int64_t size = 100000;
  add({"u"}, size, Initializer{Kind::Uniform, -1, 3});
  add({"v"}, size, Initializer{Kind::Uniform, -1, 3});
  add({"n"}, size, Initializer{Kind::Normal, 2, 0.5});
  add({"c"}, size, Initializer{Kind::Constant, 7});
  std::vector<float> arena = load({});
  auto meanProduct = [&](int a, int b) {
    return std::inner_product(&arena[a * size], &arena[a * size] + size,
                              &arena[b * size], 0.0) /
           size;
  };
  EXPECT_EQ(meanProduct(3, 3), 49);
  EXPECT_NEAR(meanProduct(0, 3) / 7, 1, 0.02);
  EXPECT_NEAR(meanProduct(0, 0), 1 + 16.0 / 12, 0.04);
  EXPECT_NEAR(meanProduct(0, 1), 1, 0.04);
  EXPECT_NEAR(meanProduct(2, 3) / 7, 2, 0.01);
  EXPECT_NEAR(meanProduct(2, 2), 4.25, 0.03);
  EXPECT_NE(arena[0], arena[1 << 16]);
  EXPECT_TRUE(load({}) == arena);
  EXPECT_FALSE(load({}, 1) == arena);
}

TEST_F(State, RolesDecideWhatIsLoadedAndSaved) {
  add({"w", "tied"}, 1, std::nullopt);
  add({"table"}, 1, std::nullopt, Role::Constant);
  add({"moment"}, 1, Initializer{Kind::Constant, 5}, Role::Optimizer);
  std::vector<float> one{1};
  writeTensors("in", {{"tied", F16, {1}, std::vector<uint16_t>{0x4000}},
                      {"table", F32, {1}, one},
                      {"moment", F32, {1}, one}});
  EXPECT_THAT(load({"in"}), ElementsAre(2, 1, 5));
  EXPECT_THAT(StateLoader(program, {"in"}).ignoredNames(0),
              ElementsAre("moment"));
  Network solo;
  saveWeights(program, *device, solo, "out");
  EXPECT_THAT(SafetensorsReader("out").names(), ElementsAre("tied", "w"));
  EXPECT_THAT(readTensor<float>("out", "w"), ElementsAre(2));
  EXPECT_THAT(readTensor<float>("out", "tied"), ElementsAre(2));
}

TEST_F(State, TheFirstFileThatHasATensorGivesIt) {
  add({"w", "tied"}, 1, std::nullopt);
  add({"table"}, 1, std::nullopt, Role::Constant);
  writeTensors("trained", {{"tied", F32, {1}, std::vector{1.0F}}});
  writeTensors("exported", {{"w", F32, {1}, std::vector{2.0F}},
                            {"table", F32, {1}, std::vector{3.0F}}});
  EXPECT_THAT(load({"trained", "exported"}), ElementsAre(1, 3));
  EXPECT_THAT(load({"exported", "trained"}), ElementsAre(2, 3));
  EXPECT_THAT(StateLoader(program, {"trained", "exported"}).ignoredNames(1),
              ElementsAre());
  EXPECT_EQ(
      errorOf([&] { load({"trained"}); }),
      "'trained' lacks 'table'; --save leaves out constants such as 'table', "
      "so name the exported file too: --weights TRAINED EXPORTED");
}

TEST_F(State, ShardsAreSlicesOfTheSameWholeAndSaveAsIt) {
  // It has two pieces, and neither the runs nor the rows end where they do.
  const Shape shape{7, 36, 301};
  add({"w"}, elementCount(shape), Initializer{Kind::Normal, 0, 1});
  StateTensor &tensor = stage.state.front();
  std::vector<float> whole = load({});
  writeTensors("whole", {{"w", F32, shape, whole}});
  for (auto [dim, groups, width] :
       {std::tuple{0, 1, 5}, {1, 3, 2}, {1, 1, 5}, {2, 1, 2}, {2, 7, 43}}) {
    int64_t run = (shape[dim] / groups + width - 1) / width;
    tensor.shard = Shard{static_cast<size_t>(dim), groups, shape[dim]};
    tensor.shape = shape;
    tensor.shape[dim] = run * groups;
    stage.arenaBytes = tensor.bytes();
    stage.tensorParallelSize = width;
    Mailbox::Queues queues;
    for (int position = width - 1; position >= 0; --position) {
      std::vector<float> expected(elementCount(tensor.shape));
      for (int64_t i = 0; i < std::ssize(expected); ++i) {
        Shape at{i / tensor.shape[2] / tensor.shape[1],
                 i / tensor.shape[2] % tensor.shape[1], i % tensor.shape[2]};
        at[dim] = at[dim] / run * (shape[dim] / groups) + position * run +
                  at[dim] % run;
        if (at[dim] < shape[dim])
          expected[i] = whole[(at[0] * shape[1] + at[1]) * shape[2] + at[2]];
      }
      EXPECT_TRUE(load({}, 0, position) == expected) << dim << ", " << groups;
      EXPECT_TRUE(load({"whole"}, 1, position) == expected)
          << dim << ", " << groups;
      Network network({0, 0, position}, createSoloCommunicator(),
                      createSoloCommunicator(),
                      std::make_unique<Mailbox>(queues, position),
                      /*oversubscribed=*/false);
      saveWeights(program, *device, network, "out");
    }
    EXPECT_TRUE(readTensor<float>("out", "w") == whole)
        << dim << ", " << groups;
  }
}

TEST_F(State, RunsAreSlicesOfTheShardAndSaveAsTheWhole) {
  for (auto [shape, width, replicas] : {std::tuple{Shape{7, 35, 301}, 1, 3},
                                        {Shape{7, 35, 601}, 2, 2},
                                        {Shape{1, 3, 1}, 2, 5}}) {
    stage = {};
    add({"w"}, elementCount(shape), Initializer{Kind::Normal, 0, 1});
    std::vector<float> whole = load({});
    writeTensors("whole", {{"w", F32, shape, whole}});
    StateTensor &tensor = stage.state.front();
    tensor.shape = shape;
    tensor.shape[1] = (shape[1] + width - 1) / width;
    if (width > 1)
      tensor.shard = Shard{1, 1, shape[1]};
    stage.tensorParallelSize = width;
    program.replicas = replicas;
    int64_t run = elementCount(tensor.shape) / replicas + 1;
    Mailbox::Queues queues;
    for (int rank = program.ranks() - 1; rank >= 0; --rank) {
      auto [replica, stageIndex, position] = program.placeOf(rank);
      tensor.flatShard.reset();
      stage.arenaBytes = 4 * run * replicas;
      std::vector<float> shard = load({}, 0, position);
      std::vector expected(shard.begin() + replica * run,
                           shard.begin() + (replica + 1) * run);
      tensor.flatShard = run;
      stage.arenaBytes = 4 * run;
      EXPECT_TRUE(load({}, 0, position, replica) == expected) << rank;
      EXPECT_TRUE(load({"whole"}, 1, position, replica) == expected) << rank;
      Network network(program.placeOf(rank), createSoloCommunicator(),
                      createSoloCommunicator(),
                      std::make_unique<Mailbox>(queues, rank),
                      /*oversubscribed=*/false);
      saveWeights(program, *device, network, "out");
    }
    EXPECT_TRUE(readTensor<float>("out", "w") == whole) << toString(shape);
  }
}

TEST_F(State, WhatAPartialFileLacksIsInitialised) {
  for (const char *name : {"body", "head", "new"})
    add({name}, 1, Initializer{Kind::Constant, 5});
  writeTensors("f", {{"body", F32, {1}, std::vector{1.0F}},
                     {"head", F32, {2}, std::vector{1.0F, 1.0F}}});
  EXPECT_THAT(StateLoader(program, {"f"}, {.isPartial = true}).notes(),
              ElementsAre("loaded from 'f' (1): 'body'",
                          "initialised (2): 'head', 'new'",
                          "ignored in 'f' (1): 'head'"));
}

TEST_F(State, WrongWeightsAreNamed) {
  add({"w", "tied"}, 1, Initializer{Kind::Constant, 1e300});
  auto error = [&](const std::vector<TestTensor> &tensors) {
    return errorOf([&] { load({writeTensors("f", tensors)}); });
  };
  std::vector<float> one{1};
  EXPECT_EQ(error({{"v", F32, {1}, one}}),
            "'f' lacks 'w'; the model does not know its 'v'");
  EXPECT_EQ(error({{"w", F32, {1, 1}, one}}),
            "'f': 'w' has shape [1, 1], but the model needs [1]");
  EXPECT_THAT(error({{"w", F64, {1}, std::vector{1e99}}}),
              HasSubstr("'w', element 0: the value 1e+99 does not fit"));
  EXPECT_THAT(
      error({{"w", F32, {1}, one}, {"tied", F32, {1}, std::vector{2.0F}}}),
      HasSubstr("differ, but the model ties them"));
  EXPECT_THAT(errorOf([&] { load({}); }),
              HasSubstr("the initialiser of 'w' gives 1e+300"));
  add({"bias"}, 1, std::nullopt);
  EXPECT_THAT(errorOf([&] { load({}); }),
              HasSubstr("no initialiser for 'bias'; give its starting values "
                        "with --weights"));
}

} // namespace

} // namespace epl::runtime
