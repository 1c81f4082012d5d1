// The toy pipeline, against arithmetic in double on the whole model.

#include "ToyFixture.h"

#include <cmath>

namespace epl::runtime {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

class Pipeline : public Toy {
protected:
  static constexpr int64_t units = 5;

  Pipeline() {
    command = {findToy(EPL_TOY_PIPELINE)};
    for (int i = 0; i < units * width; ++i)
      a.push_back(std::sin(i));
    writeTensors("start", {{"A", ElementType::F64, {units, width}, a},
                           {"v", ElementType::F64, {units}, v}});
  }

  double guess(int64_t row) const {
    double sum = 0;
    for (int64_t i = 0; i < units * width; ++i)
      sum += v[i / width] * a[i] * x[row * width + i % width];
    return sum;
  }

  /// Takes a step on a batch, and returns its loss before it.
  double descend(int64_t first) {
    double loss = 0;
    std::vector<double> nextA = a;
    std::vector<double> nextV = v;
    for (int64_t row = first; row < first + 24; ++row) {
      double error = guess(row) - static_cast<double>(labels[row]);
      loss += error * error / 24;
      for (int64_t i = 0; i < units * width; ++i) {
        double change = 0.03125 * 2 * error / 24 * x[row * width + i % width];
        nextA[i] -= change * v[i / width];
        nextV[i / width] -= change * a[i];
      }
    }
    a = nextA;
    v = nextV;
    return loss;
  }

  void checkTrainingAndPrediction(int ranks) {
    ASSERT_EQ(run(ranks, {"train", "--data", "data", "--weights", "start",
                          "--steps", "3", "--no-shuffle", "--log", "log",
                          "--save", "trained", "--profile"}),
              0)
        << err;
    EXPECT_THAT(err, testing::Not(HasSubstr("does not use")));
    EXPECT_THAT(out,
                testing::ContainsRegex(
                    " 4 +communication: waiting for message 1 of stage 1"));
    EXPECT_THAT(out, HasSubstr("communication: waiting for sends"));
    for (int64_t step = 0; step < 3; ++step)
      EXPECT_NEAR(readLog().at(step)["loss"], descend(step % 2 * 24), 1e-4);
    EXPECT_THAT(SafetensorsReader("trained").find("A")->shape,
                ElementsAre(units, width));
    EXPECT_THAT(readTensor<float>("trained", "A"),
                Pointwise(DoubleNear(1e-5), a));
    EXPECT_THAT(readTensor<float>("trained", "v"),
                Pointwise(DoubleNear(1e-5), v));

    ASSERT_EQ(run(ranks, {"predict", "--data", "data", "--weights", "trained",
                          "start", "--output", "out"}),
              0)
        << err;
    std::vector<double> guesses(examples);
    for (int64_t row = 0; row < examples; ++row)
      guesses[row] = guess(row);
    EXPECT_THAT(readTensor<float>("out", "guess"),
                Pointwise(DoubleNear(1e-4), guesses));
  }

  std::vector<double> a;
  std::vector<double> v{1, -0.5, 0.25, 2, -1};
};

TEST_F(Pipeline, ThreeReplicasComputeTheWholeStep) {
  checkTrainingAndPrediction(12);
}

TEST_F(Pipeline, WorksThroughMpiAlone) {
  // A message then also needs its sender's help to arrive.
  environment = {"OMPI_MCA_osc_sm_backing_directory=/proc",
                 "OMPI_MCA_smsc=^cma"};
  checkTrainingAndPrediction(4);
}

TEST_F(Pipeline, FailuresConsiderAllStages) {
  Words train{"train", "--data",       "data",   "--weights",
              "start", "--no-shuffle", "--save", "out"};
  x[30 * width] = NAN;
  writeData();
  EXPECT_THAT(failure(4, train),
              testing::MatchesRegex(
                  "error: the loss is not finite .nan. in step 2[^\n]*"));
  EXPECT_FALSE(std::filesystem::exists("out"));
  writeTensors("start", {{"A", ElementType::F64, {units, width}, a}});
  EXPECT_EQ(failure(4, train), "error: 'start' lacks 'v'");
  writeTensors("data", {{"x", ElementType::F32, {examples, width}, x}});
  EXPECT_THAT(failure(4, train), HasSubstr("has no column 'label'"));
}

} // namespace

} // namespace epl::runtime
