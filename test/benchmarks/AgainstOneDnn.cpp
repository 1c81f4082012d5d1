// Times each of EPL's own CPU matmul and convolution algorithms beside oneDNN,
// on layers of the benchmark models and of ResNet. An algorithm stays only
// while it gains a tenth.

#include "Conv.h"
#include "Gemm.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>

using namespace epl::runtime;
using namespace epl::runtime::cpu;

namespace {

struct alignas(64) CacheLine {
  std::array<float, 16> values;
};

class Memory {
public:
  /// A dense tensor whose dimensions lie in `order`, outermost first.
  View tensor(const Shape &shape, const Shape &order) {
    View view{static_cast<int64_t>(arena.size() * sizeof(CacheLine)), shape,
              shape};
    int64_t count = 1;
    for (size_t at = order.size(); at-- > 0;) {
      view.strides[order[at]] = count;
      count *= shape[order[at]];
    }
    CacheLine filler{};
    filler.values.fill(0.5F);
    arena.resize(arena.size() + divideUp(count, 16), filler);
    return view;
  }

  std::byte *data() { return reinterpret_cast<std::byte *>(arena.data()); }

  std::function<void()> runner(std::shared_ptr<LibraryCall> call) {
    std::vector<CacheLine> scratch(call->scratchBytes() / 64 + 1);
    return [this, call = std::move(call), scratch]() mutable {
      call->run(data(), reinterpret_cast<std::byte *>(scratch.data()));
    };
  }

private:
  std::vector<CacheLine> arena;
};

double secondsOf(const std::function<void()> &work) {
  auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

/// The two take turns, since a machine's speed drifts.
void race(const std::string &name, const std::function<void()> &ours,
          const std::function<void()> &oneDnn) {
  constexpr int rounds = 15;
  std::vector<double> ratios(rounds);
  for (double &ratio : ratios)
    ratio = secondsOf(oneDnn) / secondsOf(ours);
  std::ranges::sort(ratios);
  std::printf("%5.2f times oneDNN's speed: %s\n", ratios[rounds / 2],
              name.c_str());
}

void raceMatmul(const char *name, BlockShape shape, bool leftTransposed,
                bool rightTransposed) {
  auto order = [](bool transposed) {
    return transposed ? Shape{1, 0} : Shape{0, 1};
  };
  Memory memory;
  View a = memory.tensor({shape.rows, shape.depth}, order(leftTransposed));
  View b = memory.tensor({shape.depth, shape.columns}, order(rightTransposed));
  View c = memory.tensor({shape.rows, shape.columns}, order(false));
  auto matrix = [&](const View &view) {
    return Operand(view).matrix(memory.data(), {}, 0);
  };
  race(std::string("blocked matmul, ") + name + " " +
           std::to_string(shape.rows) + " x " + std::to_string(shape.depth) +
           " x " + std::to_string(shape.columns),
       memory.runner(prepareCpuLibraryCall("matmul", {a, b}, {c},
                                           nlohmann::json::object())),
       [&] { sgemm({shape, matrix(a), matrix(b), matrix(c)}); });
}

struct Layer {
  int64_t images, inputs, outputs, side, taps, stride;
};

void raceConvolution(const Layer &layer) {
  auto [images, inputs, outputs, side, taps, stride] = layer;
  Memory memory;
  const Shape channelsLast{0, 2, 3, 1}, padding(2, taps / 2);
  View input = memory.tensor({images, inputs, side, side}, channelsLast);
  View filter = memory.tensor({outputs, inputs, taps, taps}, {0, 1, 2, 3});
  View output = memory.tensor({images, outputs, side / stride, side / stride},
                              channelsLast);
  Window window(input, output, Shape(2, taps),
                {{"strides", Shape(2, stride)},
                 {"dilations", Shape(2, 1)},
                 {"low", padding},
                 {"high", padding}});
  for (auto [pass, name] : {std::pair(ConvPass::Forward, "forward"),
                            {ConvPass::InputGrad, "input gradient"},
                            {ConvPass::FilterGrad, "filter gradient"}}) {
    Conv conv{pass, window, 1, input.offset, filter.offset, output.offset};
    std::unique_ptr<LibraryCall> ours = prepareWinogradConv(conv);
    std::string algorithm = ours ? "Winograd" : "direct";
    if (!ours)
      ours = prepareDirectConv(conv);
    if (ours)
      race(algorithm + " convolution, " + name + " " + std::to_string(inputs) +
               " to " + std::to_string(outputs) + " channels, " +
               std::to_string(taps) + " taps, stride " + std::to_string(stride),
           memory.runner(std::move(ours)),
           memory.runner(prepareOneDnnConv(conv)));
  }
}

} // namespace

int main() try {
  // Only the kinds that the blocked matmul takes on this CPU.
  for (auto [tokens, inputs, outputs] :
       {std::array<int64_t, 3>{1024, 256, 8192},
        {1024, 256, 768},
        {64, 512, 512}}) {
    if (activeLanes() == 16)
      raceMatmul("forward", {tokens, outputs, inputs}, false, true);
    else
      raceMatmul("weight gradient", {outputs, inputs, tokens}, true, false);
  }
  for (Layer layer : {Layer{128, 1, 32, 28, 5, 1},
                      {128, 32, 64, 14, 5, 1},
                      {8, 3, 64, 224, 7, 2},
                      {8, 64, 64, 56, 3, 1},
                      {8, 64, 128, 56, 3, 2},
                      {8, 256, 256, 14, 3, 1},
                      {8, 64, 256, 56, 1, 1}})
    raceConvolution(layer);
} catch (const std::exception &error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
