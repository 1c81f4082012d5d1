// A hand-written program, so that the runtime is tested without the compiler:
// least squares of `label` on `x` by gradient descent, in batches of 24.
// EPL_TOY_PATCH may hold a JSON patch for the manifest.

#include "ToyManifest.h"
#include "epl/Runtime/Run.h"

#include <array>

namespace {

using namespace toy;

/// The arena. `sums` holds the gradient and then the loss.
struct Memory {
  std::array<float, width> w;
  float two;
  float rate;
  int64_t stepsTaken;
  int64_t rank;
  int64_t validRows;
  std::array<float, batch * width> x;
  std::array<int64_t, batch> label;
  std::array<float, batch> guess;
  std::array<float, width + 1> sums;
};

int64_t rows = batch;

/// Task i makes `sums[i]`.
void sumErrors(void *const *buffers, int64_t begin, int64_t end) {
  auto &memory = *static_cast<Memory *>(buffers[0]);
  for (int64_t i = begin; i < end; ++i) {
    float sum = 0;
    for (int64_t row = 0;
         row < rows && memory.rank * rows + row < memory.validRows; ++row) {
      float error = memory.guess[row] - static_cast<float>(memory.label[row]);
      sum +=
          error * (i == width ? error : memory.two * memory.x[row * width + i]);
    }
    memory.sums[i] = sum / static_cast<float>(memory.validRows);
  }
}

void update(void *const *buffers, int64_t, int64_t) {
  auto &memory = *static_cast<Memory *>(buffers[0]);
  for (int64_t i = 0; i < width; ++i)
    memory.w[i] -= memory.rate * memory.sums[i];
  ++memory.stepsTaken;
}

json kernel(int index, int64_t tasks) {
  return {{"op", "kernel"},
          {"index", index},
          {"tasks", tasks},
          {"buffers", {0}},
          {"location", "toy.py:9"}};
}

json functions() {
  json x = tensor("x", "f32", {rows, width}, offsetof(Memory, x));
  json guess = tensor("guess", "f32", {rows, 1}, offsetof(Memory, guess),
                      {{"per_example", true}});
  json product = {
      {"op", "call"},
      {"routine", "matmul"},
      {"inputs", {x, tensor("w", "f32", {width, 1}, offsetof(Memory, w))}},
      {"outputs", {guess}}};
  json evaluate = {
      {"inputs", {x, tensor("label", "i64", {rows}, offsetof(Memory, label))}},
      {"outputs",
       {tensor("loss", "f32", {}, offsetof(Memory, sums) + width * 4)}},
      {"whole_batches", false},
      {"instructions",
       {{{"op", "check_indices"},
         {"dtype", "i64"},
         {"count", rows},
         {"offset", offsetof(Memory, label)},
         {"limit", 10},
         {"what", "label"},
         {"location", "toy.py:7"}},
        scalar("rank", offsetof(Memory, rank)),
        scalar("valid_rows", offsetof(Memory, validRows)),
        product,
        kernel(0, width + 1),
        {{"op", "all_reduce"},
         {"event", 5},
         {"axis", "data"},
         {"reduction", "sum"},
         {"dtype", "f32"},
         {"count", width + 1},
         {"offset", offsetof(Memory, sums)}},
        scalar("learning_rate", offsetof(Memory, rate)),
        {{"op", "wait"}, {"event", 5}}}}};
  json train = evaluate;
  train["instructions"].push_back(kernel(1, 1));
  json predict = {{"inputs", {x}},
                  {"outputs", {guess}},
                  {"whole_batches", false},
                  {"instructions", {product}}};
  return {{"train", train}, {"evaluate", evaluate}, {"predict", predict}};
}

} // namespace

int main(int argc, char **argv) { // NOLINT(bugprone-exception-escape)
  int64_t ranks = setting("EPL_TOY_RANKS", "1");
  rows = batch / ranks;
  json stage = {
      {"width", 1},
      {"arena_bytes", sizeof(Memory)},
      {"state",
       {tensor("w", "f32", {width}, offsetof(Memory, w),
               {{"role", "weight"},
                {"aliases", {"tied"}},
                {"init", {{"kind", "uniform"}, {"a", -1}, {"b", 1}}}}),
        tensor(
            "steps", "i64", {}, offsetof(Memory, stepsTaken),
            {{"role", "weight"}, {"init", {{"kind", "constant"}, {"a", 0}}}})}},
      {"constants",
       {{{"offset", offsetof(Memory, two)}, {"source", 4}, {"bytes", 4}}}},
      {"functions", functions()}};
  json manifest = {{"replicas", ranks},
                   {"batch_size", batch},
                   {"cpu", "toy"},
                   {"cpu_features", {"not-a-feature"}},
                   {"learning_rates", {0.125}},
                   {"stages", json::array({stage})}};
  std::string text = manifest.patch(setting("EPL_TOY_PATCH", "[]")).dump();
  std::array<EplKernel, 2> kernels{sumErrors, update};
  std::array constants{1.0F, 2.0F};
  return epl::runtime::runExecutable(
      {text.c_str(), kernels.data(),
       reinterpret_cast<unsigned char *>(constants.data())},
      {argv, argv + argc});
}
