// A hand-written pipeline of two stages, each two ranks wide, in four
// micro-batches: least squares of `label` on v . (A x). Stage 0 has A, stage 1
// has v, and each divides the five hidden units into three and two.

#include "ToyManifest.h"
#include "epl/Runtime/Run.h"

#include <array>
#include <cstring>

namespace {

using namespace toy;

constexpr int64_t units = 3;
constexpr int64_t microBatches = 4;

/// Too large for MPI to buffer, so that it travels only once it is received.
struct Activation {
  std::array<std::byte, 1 << 17> ballast;
  std::array<std::array<float, units>, batch> rows;
};

struct Frame {
  int64_t microBatch;
  Activation hidden;
  Activation hiddenGradient;
  std::array<float, batch> partialGuess;
  std::array<float, batch> exchanged;
  std::array<float, batch> half;
  std::array<float, batch> guess;
};

/// The arena of either stage. `sums` holds the gradient and then the loss.
struct Memory {
  std::array<float, units * width> weights;
  std::array<float, units * width + 1> sums;
  float rate;
  std::array<float, batch * width> x;
  std::array<int64_t, batch> label;
  std::array<float, batch> guess;
  std::array<Frame, 2> frames;
};

/// Of one micro-batch.
int64_t rows = 0;

void clear(Memory &memory, Frame &) { memory.sums = {}; }

void project(Memory &memory, Frame &frame) {
  frame.hidden.rows = {};
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t i = 0; i < units * width; ++i)
      frame.hidden.rows[row][i / width] +=
          memory.weights[i] *
          memory.x[(frame.microBatch * rows + row) * width + i % width];
}

void projectBack(Memory &memory, Frame &frame) {
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t i = 0; i < units * width; ++i)
      memory.sums[i] +=
          frame.hiddenGradient.rows[row][i / width] *
          memory.x[(frame.microBatch * rows + row) * width + i % width];
}

void addHalves(Memory &, Frame &frame) {
  for (int64_t row = 0; row < rows / 2; ++row)
    frame.half[row] = frame.exchanged[row] + frame.exchanged[rows / 2 + row];
}

void compare(Memory &memory, Frame &frame) {
  for (int64_t row = 0; row < rows; ++row) {
    float error =
        frame.guess[row] -
        static_cast<float>(memory.label[frame.microBatch * rows + row]);
    memory.sums.back() += error * error / batch;
    for (int64_t i = 0; i < units; ++i) {
      memory.sums[i] += 2 * error / batch * frame.hidden.rows[row][i];
      frame.hiddenGradient.rows[row][i] = 2 * error / batch * memory.weights[i];
    }
  }
}

void keepGuess(Memory &memory, Frame &frame) {
  std::memcpy(&memory.guess[frame.microBatch * rows], frame.guess.data(),
              4 * rows);
}

void update(Memory &memory, Frame &) {
  for (int64_t i = 0; i < units * width; ++i)
    memory.weights[i] -= memory.rate * memory.sums[i];
}

std::vector<EplKernel> kernels;

template <auto Body>
json kernel() {
  kernels.push_back([](void *const *buffers, int64_t, int64_t) {
    Body(*static_cast<Memory *>(buffers[0]), *static_cast<Frame *>(buffers[1]));
  });
  return {{"op", "kernel"},
          {"index", kernels.size() - 1},
          {"tasks", 1},
          {"buffers", {0, offsetof(Memory, frames)}}};
}

#define IN_FRAME(member) (offsetof(Memory, frames) + offsetof(Frame, member))

constexpr size_t lossOffset = offsetof(Memory, sums) + 4 * units * width;

json message(const char *op, int stage, int tag, size_t offset,
             size_t bytes = sizeof(Activation)) {
  return {{"op", op},
          {"stage", stage},
          {"tag", tag},
          {"offset", offset},
          {"bytes", bytes}};
}

json collective(const char *op, const char *axis, int64_t floats, size_t source,
                size_t offset) {
  return {{"op", op},
          {"event", 0},
          {"axis", axis},
          {"reduction", "sum"},
          {"dtype", "f32"},
          {"count", floats},
          {"bytes", 4 * floats},
          {"source", source},
          {"offset", offset}};
}

json function(const json &inputs, const json &outputs, const json &instructions,
              const std::vector<int> &schedule) {
  return {{"inputs", inputs},
          {"outputs", outputs},
          {"whole_batches", false},
          {"instructions", instructions},
          {"schedule", schedule},
          {"frame",
           {{"offset", offsetof(Memory, frames)}, {"bytes", sizeof(Frame)}}}};
}

json stage(const char *weight, const std::vector<int64_t> &shape,
           const json &train, const json &predict) {
  json state = tensor(weight, "f32", shape, offsetof(Memory, weights),
                      {{"role", "weight"},
                       {"shard", {{"dim", 0}, {"groups", 1}, {"size", 5}}}});
  return {{"width", 2},
          {"arena_bytes", sizeof(Memory)},
          {"state", json::array({state})},
          {"functions", {{"train", train}, {"predict", predict}}}};
}

json stages() {
  json none = json::array();
  json section = {{"op", "section"}};
  json wait = {{"op", "wait"}, {"event", 0}};
  json microBatch = scalar("rank", IN_FRAME(microBatch), 2);
  json rate = scalar("learning_rate", offsetof(Memory, rate));
  json sumReplicas = collective("all_reduce", "data", units * width + 1, 0,
                                offsetof(Memory, sums));
  int64_t all = rows * microBatches;

  json x = json::array({tensor("x", "f32", {all, width}, offsetof(Memory, x))});
  json sendHidden = message("send", 1, 0, IN_FRAME(hidden));
  json firstTrain =
      function(x, json::array({tensor("loss", "f32", {}, lossOffset)}),
               {section, kernel<clear>(),                           //
                section, microBatch, kernel<project>(), sendHidden, //
                section, message("receive", 1, 1, IN_FRAME(hiddenGradient)),
                kernel<projectBack>(), //
                section, sumReplicas, rate, wait, kernel<update>(),
                message("receive", 1, 2, lossOffset, 4)},
               {0, 0, 0, 1, 0, 0, 1, 1, 1, 2, 0, 0, 1, 2, 0,
                2, 1, 1, 1, 3, 1, 2, 2, 0, 2, 3, 1, 3, 0, 0});
  // In one slot, so that each micro-batch must wait for the send of the last.
  json firstPredict = function(
      x,
      json::array({tensor("guess", "f32", {all}, offsetof(Memory, guess),
                          {{"per_example", true}})}),
      {section, microBatch, kernel<project>(), sendHidden, //
       section, message("receive", 1, 1, offsetof(Memory, guess), 4 * all)},
      {0, 0, 0, 0, 1, 0, 0, 2, 0, 0, 3, 0, 1, 3, 0});

  json receiveHidden = message("receive", 0, 0, IN_FRAME(hidden));
  json product = {{"op", "call"},
                  {"routine", "matmul"},
                  {"inputs",
                   {tensor("", "f32", {rows, units}, IN_FRAME(hidden.rows)),
                    tensor("", "f32", {units, 1}, offsetof(Memory, weights))}},
                  {"outputs", json::array({tensor("", "f32", {rows, 1},
                                                  IN_FRAME(partialGuess))})}};
  json gather = collective("all_gather", "split", rows / 2, IN_FRAME(half),
                           IN_FRAME(guess));
  json secondTrain = function(
      json::array({tensor("label", "i64", {all}, offsetof(Memory, label))}),
      none,
      {section, kernel<clear>(), //
       section, microBatch, receiveHidden, product,
       collective("reduce_scatter", "split", rows / 2, IN_FRAME(partialGuess),
                  IN_FRAME(half)),
       wait, gather, wait, kernel<compare>(),
       message("send", 0, 1, IN_FRAME(hiddenGradient)), //
       section, sumReplicas, rate, wait, message("send", 0, 2, lossOffset, 4),
       kernel<update>()},
      {0, 0, 0, 1, 0, 0, 1, 1, 1, 1, 2, 0, 1, 3, 1, 2, 0, 0});
  json secondPredict = function(
      none, none,
      {section, microBatch, receiveHidden, product,
       collective("all_to_all", "split", rows / 2, IN_FRAME(partialGuess),
                  IN_FRAME(exchanged)),
       wait, kernel<addHalves>(), gather, wait, kernel<keepGuess>(), //
       section, message("send", 0, 1, offsetof(Memory, guess), 4 * all)},
      {0, 0, 0, 0, 1, 1, 0, 2, 0, 0, 3, 1, 1, 0, 0});

  return {stage("A", {units, width}, firstTrain, firstPredict),
          stage("v", {units}, secondTrain, secondPredict)};
}

} // namespace

int main(int argc, char **argv) { // NOLINT(bugprone-exception-escape)
  int64_t replicas = setting("EPL_TOY_RANKS", "4").get<int64_t>() / 4;
  rows = batch / replicas / microBatches;
  std::string text = json{
      {"replicas", replicas},
      {"batch_size", batch},
      {"learning_rates", {0.03125}},
      {"stages",
       stages()}}.dump();
  return epl::runtime::runExecutable({text.c_str(), kernels.data(), nullptr},
                                     {argv, argv + argc});
}
