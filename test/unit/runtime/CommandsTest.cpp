// train, evaluate and predict, against arithmetic in double.

#include "ToyFixture.h"

#include <cmath>

namespace epl::runtime {
namespace {

using nlohmann::json;

class Commands : public Toy {
protected:
  double guess(int64_t row) const {
    double sum = 0;
    for (int64_t i = 0; i < width; ++i)
      sum += w[i] * x[row * width + i];
    return sum;
  }

  /// Takes a step on these rows, and returns their loss before it.
  double descend(int64_t first, int64_t count, double rate) {
    double loss = 0;
    std::vector<double> next = w;
    for (int64_t row = first; row < first + count; ++row) {
      double error = guess(row) - static_cast<double>(labels[row]);
      loss += error * error / static_cast<double>(count);
      for (int64_t i = 0; i < width; ++i)
        next[i] -=
            rate * 2 * error * x[row * width + i] / static_cast<double>(count);
    }
    w = next;
    return loss;
  }

  /// mpirun would take the default name for its separator.
  void checkTraining(int ranks, const std::string &saved = ":") {
    std::ofstream("log") << "an earlier run\n";
    ASSERT_EQ(run(ranks, {"train", "--data", "data", "--weights", "start",
                          "--steps", "5", "--no-shuffle", "--learning-rate",
                          "0.25", "--log", "log", "--save", saved}),
              0)
        << err;
    EXPECT_THAT(err,
                HasSubstr("note: each epoch leaves out 13 of the 61 examples"));
    EXPECT_THAT(err, HasSubstr("step 5/5  loss"));
    EXPECT_EQ(errorLines(), "");
    std::vector<json> log = readLog();
    ASSERT_EQ(log.size(), 5U);
    w.assign(startingWeights.begin(), startingWeights.end());
    for (int64_t step = 0; step < 5; ++step) {
      EXPECT_EQ(log[step]["step"], step + 1);
      EXPECT_EQ(log[step]["learning_rate"], 0.25);
      EXPECT_GT(log[step]["seconds"], 0);
      EXPECT_NEAR(log[step]["loss"], descend(step % 2 * 24, 24, 0.25), 1e-4);
    }
    EXPECT_THAT(readTensor<float>(saved, "tied"),
                testing::Pointwise(testing::DoubleNear(1e-5), w));
    EXPECT_THAT(readTensor<int64_t>(saved, "steps"), ElementsAre(105));
  }

  std::vector<double> w{startingWeights.begin(), startingWeights.end()};
};

TEST_F(Commands, TrainOnAnyNumberOfRanks) {
  for (int ranks : {1, 2, 8})
    checkTraining(ranks);
}

TEST_F(Commands, TrainUnderTheUsersMpirun) {
  // LD_PRELOAD cannot take a path with spaces.
  std::filesystem::copy_file(EPL_LOOPBACK_ONLY_LIBRARY, "loopback.so");
  environment = {"HOME=.", "PATH=/usr/bin:/bin", "LD_PRELOAD=./loopback.so",
                 "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,sm"};
  command = {EPL_MPIRUN, "--allow-run-as-root",   "--oversubscribe",
             "--host",   "localhost:3",           "-n",
             "3",        findToy(EPL_TOY_PROGRAM)};
  checkTraining(3, "out");
  std::string said = failure(3, {"train", "--data", "missing"});
  EXPECT_THAT(said, testing::StartsWith("error: cannot read 'missing'"));
  EXPECT_EQ(said.rfind("error: "), 0U);
  command = {EPL_MPIRUN, "--allow-run-as-root", "--oversubscribe", "--host",
             "localhost:2"};
  EXPECT_THAT(
      failure(2, {"-n", "1", findToy(EPL_TOY_PROGRAM), "train", "--data",
                  "data", ":", "-n", "1", findToy(EPL_TOY_PROGRAM), "train",
                  "--data", "data", "--seed", "1"}),
      HasSubstr("rank 1 was given other flags than rank 0"));
}

TEST_F(Commands, TrainWithoutASharedWindow) {
  environment = {"OMPI_MCA_osc_sm_backing_directory=/proc"};
  checkTraining(3);
  EXPECT_THAT(err, HasSubstr("slower collectives"));
  ASSERT_EQ(run(3, {"predict", "--data", "data", "--weights", ":", "--output",
                    "out"}),
            0)
      << err;
  EXPECT_NEAR(readTensor<float>("out", "guess").at(47), guess(47), 1e-5);
}

TEST_F(Commands, ShufflingAndInitializersFollowOnlyTheSeed) {
  auto losses = [&](int ranks, const Words &more) {
    Words words{"train",           "--data", "data",  "--epochs", "2",
                "--learning-rate", "0",      "--log", "log"};
    words.insert(words.end(), more.begin(), more.end());
    EXPECT_EQ(run(ranks, words), 0) << err;
    std::vector<double> values;
    for (const json &record : readLog())
      values.push_back(record["loss"]);
    return values;
  };
  std::vector<double> alone = losses(1, {"--seed", "3"});
  ASSERT_EQ(alone.size(), 4U);
  EXPECT_GT(std::abs(alone[0] - alone[2]), 0.01);
  EXPECT_THAT(losses(3, {"--seed", "3"}),
              testing::Pointwise(testing::DoubleNear(1e-4), alone));
  EXPECT_NE(losses(1, {"--weights", "start", "--seed", "3"}),
            losses(1, {"--weights", "start", "--seed", "4"}));
}

TEST_F(Commands, EvaluateAndPredictCoverEveryExample) {
  for (int ranks : {1, 3}) {
    ASSERT_EQ(run(ranks, {"evaluate", "--data", "data", "--weights", "start",
                          "--log", "log"}),
              0)
        << err;
    json record = readLog().at(0);
    EXPECT_NEAR(record["loss"], descend(0, examples, 0), 1e-4);
    record.erase("loss");
    EXPECT_EQ(record,
              (json{{"event", "evaluate"}, {"step", 0}, {"examples", 61}}));
    EXPECT_THAT(out, testing::StartsWith("examples: 61\nloss: "));

    ASSERT_EQ(
        run(ranks, {"predict", "--data", "data", "data", "--weights", "start",
                    "--output", "out", "--keep-columns", "label"}),
        0)
        << err;
    std::vector<float> guesses = readTensor<float>("out", "guess");
    std::vector<int64_t> kept = readTensor<int64_t>("out", "label");
    ASSERT_EQ(guesses.size(), 122U);
    for (int64_t row = 0; row < 2 * examples; ++row) {
      EXPECT_NEAR(guesses[row], guess(row % examples), 1e-5);
      EXPECT_EQ(kept.at(row), labels[row % examples]);
    }
  }
}

TEST_F(Commands, HelpNotesAndProfile) {
  ASSERT_EQ(run(2, {"train", "--help"}), 0);
  EXPECT_THAT(out, HasSubstr("x: f32 [4]"));
  ASSERT_EQ(run(1, {"evaluate", "--data", "data"}), 0);
  EXPECT_THAT(err, HasSubstr("note: without --weights"));
  patch("/stages/0/state/1/role", "optimizer");
  ASSERT_EQ(run(2, {"train", "--data", "data", "--weights", "start", "--steps",
                    "4", "--profile"}),
            0)
      << err;
  EXPECT_THAT(
      err,
      HasSubstr(
          "note: 'start' has tensors that the model does not use: 'steps'"));
  for (const char *part :
       {"over 3 steps", "kernel 0 (5 tasks)  at toy.py:9",
        "matmul [12, 4] [4, 1] -> [12, 1]", "communication: waiting"})
    EXPECT_THAT(out, HasSubstr(part));
}

TEST_F(Commands, BadArgumentsGiveOneLine) {
  for (const auto &[words, message] :
       std::vector<std::pair<Words, std::string>>{
           {{}, "name a command"},
           {{"train"}, "--data is required"},
           {{"train", "--data", "data", "--stpes", "1"}, "--stpes"},
           {{"train", "--data", "data", "--steps", "-1"},
            "--steps takes a whole number"},
           {{"train", "--data", "data", "--steps", "1", "--epochs", "1"},
            "excludes"},
           {{"train", "--data", "data", "--learning-rate", "nan"},
            "--learning-rate takes a number"},
           {{"train", "--data", "data", "--keep", "1"},
            "--keep requires --checkpoint-dir"},
           {{"train", "--data", "data", "--eval-every", "1"},
            "--eval-every requires --eval-data"},
           {{"train", "--data", "data", "--checkpoint-dir", "data"},
            "cannot read 'data': Not a directory"},
           {{"train", "--data", "data", "--tensorboard", "data"},
            "cannot create 'data'"},
           {{"train", "--data", "data", "--lr-schedule", "cos"},
            "takes constant, linear, cosine or step"},
           {{"train", "--data", "data", "--lr-schedule", "step"},
            "needs --decay-steps"},
           {{"train", "--data", "data", "--decay-steps", "1"},
            "need --lr-schedule"},
           {{"train", "--data", "data", "--delimiter", "ab"},
            "takes one character"},
           {{"train", "--data", "data", "--decimal-mark", ";"},
            "a point or a comma"},
           {{"train", "--data", "data", "--weights", "start",
             "--rename-weights", "w"},
            "takes OLD=NEW"},
           {{"train", "--data", "data", "--weights", "start",
             "--rename-weights", "w=steps"},
            "gives both 'steps' and 'w'"},
           {{"train", "--data", "data", "--save", ""},
            "--save takes a file name"},
           {{"train", "--data", "data", "--weights", "start", ""},
            "--weights takes a file name"},
           {{"train", "--data", "data", "--save", "no/out"},
            "cannot write 'no/out'"},
           {{"train", "--data", "data", "--log", "."}, "cannot write '.'"},
           {{"train", "--data", "data", "--log", "./data"},
            "--log would overwrite 'data', the file of --data"},
           {{"train", "--data", "data", "--log", "a", "--save", "./a"},
            "the file of --save"},
           {{"predict", "--data", "data", "--output", "o", "--keep-columns",
             "x", "x"},
            "'x' into the output twice"}})
    EXPECT_THAT(failure(2, words),
                testing::AllOf(testing::StartsWith("error: "),
                               HasSubstr(message),
                               testing::Not(HasSubstr("\n"))));
}

TEST_F(Commands, WhatTheProgramCannotDoIsRefused) {
  Words predict{"predict", "--data", "data", "--output", "out"};
  Words rescale{"train", "--data", "data", "--learning-rate", "1"};
  patch("/stages/0/functions/predict/whole_batches", true);
  EXPECT_THAT(
      failure(1, predict),
      HasSubstr(
          "61 examples, but this model can predict only whole batches of 24"));
  patch("/stages/0/functions/predict", nullptr);
  EXPECT_THAT(failure(1, predict), HasSubstr("compiled without 'predict'"));
  patch("/stages/0/functions/predict/outputs/0/per_example", false);
  EXPECT_THAT(failure(1, predict), HasSubstr("nothing to predict"));
  patch("/learning_rates", {0, 1});
  EXPECT_THAT(failure(1, rescale), HasSubstr("base rate is 0"));
#ifdef __x86_64__
  // No processor has both.
  patch("/cpu_features", {"xop", "avx512f"});
  EXPECT_THAT(
      failure(1, rescale),
      HasSubstr("compiled for the processor 'toy', and this one lacks"));
#endif
  environment.clear();
  x.clear();
  labels.clear();
  writeData();
  EXPECT_EQ(failure(1, rescale),
            "error: the data has 0 examples, fewer than one batch of 24");
  EXPECT_EQ(failure(1, predict), "error: the data has no examples");
}

TEST_F(Commands, SkippedStepsAreLoggedUntilThereAreTooMany) {
  // A byte of the constant 2.0F serves as the flag.
  patch("/stages/0/functions/train/outputs", json::parse(R"([
    {"name": "loss", "dtype": "f32", "shape": [], "offset": 0},
    {"name": "skipped", "dtype": "bool", "shape": [], "offset": 19}])"));
  x[0] = NAN;
  writeData();
  EXPECT_THAT(failure(1, {"train", "--data", "data", "--no-shuffle", "--steps",
                          "200", "--log", "log"}),
              HasSubstr("100 steps in a row were skipped"));
  EXPECT_THAT(err, HasSubstr("note: step 7 is skipped"));
  ASSERT_EQ(readLog().size(), 100U);
  EXPECT_EQ(readLog()[0]["skipped"], true);
  EXPECT_EQ(readLog()[0]["loss"], nullptr);
}

TEST_F(Commands, HalvesAreSummedWithAndWithoutAWindow) {
  writeTensors(
      "start",
      {{"w", ElementType::F16, {2}, std::vector<uint16_t>{0x3c00, 0x4000}}});
  std::string change = "EPL_TOY_PATCH=" + json::parse(R"([
    {"op": "replace", "path": "/stages/0/state", "value": [
      {"name": "w", "role": "weight", "dtype": "f16", "shape": [2], "offset": 0},
      {"name": "v", "role": "constant", "dtype": "f32", "shape": [2], "run": 1,
       "offset": 8, "init": {"kind": "constant", "a": 0}}]},
    {"op": "replace", "path": "/stages/0/functions/train/instructions", "value": [
      {"op": "all_reduce", "event": 0, "axis": "data", "reduction": "sum",
       "dtype": "f16", "count": 2, "offset": 0}, {"op": "wait", "event": 0},
      {"op": "reduce_scatter", "event": 0, "axis": "data", "dtype": "f16",
       "count": 1, "source": 0, "offset": 4}, {"op": "wait", "event": 0},
      {"op": "all_gather", "event": 0, "axis": "data", "bytes": 2, "source": 4,
       "offset": 0}, {"op": "wait", "event": 0}]}])")
                                              .dump();
  for (const char *folder : {"/dev/shm", "/proc"}) {
    environment = {change,
                   std::string("OMPI_MCA_osc_sm_backing_directory=") + folder};
    ASSERT_EQ(run(2, {"train", "--data", "data", "--weights", "start",
                      "--steps", "1", "--save", "out"}),
              0)
        << err;
    EXPECT_THAT(readTensor<uint16_t>("out", "w"), ElementsAre(0x4400, 0x4800));
  }
}

TEST_F(Commands, BadValuesStopTheJobOnce) {
  Words train{"train", "--data", "data", "--no-shuffle", "--save", "out"};
  x[30 * width] = NAN;
  writeData();
  EXPECT_THAT(failure(3, train),
              testing::MatchesRegex("error: the loss is not finite .nan. in "
                                    "step 2, so nothing was saved[^\n]*"));
  patch("/stages/0/functions/train/outputs/0/name", "grad_norm");
  EXPECT_THAT(failure(1, train), HasSubstr("the gradient norm is not finite"));
  labels[35] = labels[47] = 10;
  writeData();
  EXPECT_EQ(failure(3, train),
            "error: toy.py:7: label 10 is out of range in step 2: it must be "
            "at least 0 and less than 10");
  EXPECT_FALSE(std::filesystem::exists("out"));
}

} // namespace

} // namespace epl::runtime
