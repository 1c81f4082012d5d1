#include "Measure.h"

#include "CPU/Simd.h"
#include "Support/Messages.h"
#include "Support/Stopwatch.h"
#include "epl/Runtime/Device.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <climits>
#include <cmath>
#include <fstream>
#include <omp.h>
#include <ranges>
#include <unistd.h>

namespace epl::probe {
namespace {

using namespace runtime;
using nlohmann::json;

/// Others' work can only slow a run down, so the fastest one counts.
template <typename Work>
double leastSeconds(Work work) {
  constexpr double secondsForEach = 0.15;
  constexpr int leastRuns = 3;
  double least = HUGE_VAL;
  Stopwatch all;
  for (int run = 0; run < leastRuns || all.seconds() < secondsForEach; ++run) {
    Stopwatch one;
    work();
    least = std::min(least, one.seconds());
  }
  return least;
}

/// Lays tensors out one after another, and times routines on them.
class Bench {
public:
  /// `order` lists the dimensions from the outermost in memory.
  View tensor(const Shape &shape, ElementType type = ElementType::F32,
              std::vector<size_t> order = {}) {
    for (size_t dim = order.size(); dim < shape.size(); ++dim)
      order.push_back(dim);
    View view{bytes, shape, Shape(shape.size()), type};
    int64_t stride = 1;
    for (size_t dim : order | std::views::reverse)
      view.strides[dim] = std::exchange(stride, stride * shape[dim]);
    bytes += stride * 4;
    return view;
  }
  View image(const Shape &shape) {
    return tensor(shape, ElementType::F32, {0, 2, 3, 1});
  }

  double seconds(const char *routine, std::vector<View> inputs,
                 std::vector<View> outputs,
                 const json &attributes = json::object()) const {
    std::unique_ptr<Device> device = createCpuDevice(bytes);
    // Pages that were never written are all one page, which stays in the cache.
    std::fill_n(device->address(0), bytes, std::byte{0x3c});
    std::unique_ptr<Launch> launch =
        device->prepare(CallOp{routine, std::move(inputs), std::move(outputs),
                               std::make_shared<json>(attributes)});
    return leastSeconds([&] { launch->run(); });
  }

private:
  int64_t bytes = 0;
};

double productFlops(ElementType type, int64_t threads) {
  constexpr int64_t side = 768;
  int64_t rows = 512 * threads;
  Bench bench;
  View a = bench.tensor({rows, side}, type),
       b = bench.tensor({side, side}, type),
       c = bench.tensor({rows, side}, type);
  return 2.0 * static_cast<double>(rows * side * side) /
         bench.seconds("matmul", {a, b}, {c});
}

double convolutionFlops(int64_t threads) {
  constexpr int64_t channels = 64, side = 14, taps = 3;
  Shape shape{32 * threads, channels, side, side};
  Bench bench;
  View image = bench.image(shape),
       filter = bench.tensor({channels, channels, taps, taps}),
       result = bench.image(shape);
  json window{{"strides", {1, 1}},
              {"dilations", {1, 1}},
              {"low", {1, 1}},
              {"high", {1, 1}},
              {"groups", 1}};
  return 2.0 *
         static_cast<double>(elementCount(shape) * channels * taps * taps) /
         bench.seconds("conv", {image, filter}, {result}, window);
}

double attentionFlops(int64_t threads) {
  constexpr int64_t heads = 8, length = 256, width = 64;
  Shape shape{2 * threads, heads, length, width};
  Bench bench;
  std::vector<View> inputs{bench.tensor(shape), bench.tensor(shape),
                           bench.tensor(shape)};
  std::vector<View> outputs{bench.tensor(shape),
                            bench.tensor({2 * threads, heads, length})};
  json options{{"scale", 0.125},
               {"causal", false},
               {"dropout", 0.0},
               {"has_bias", false}};
  return 4.0 * static_cast<double>(elementCount(shape) * length) /
         bench.seconds("attention", inputs, outputs, options);
}

/// Runs `Ops` operations on each element of a thread's own floats, in place.
/// Returns elements per second.
template <int Ops>
double streamRate(int64_t threads, int64_t count, int64_t passes) {
  std::unique_ptr<Device> memory = createCpuDevice(threads * count * 4);
  return static_cast<double>(threads * count * passes) / leastSeconds([&] {
#pragma omp parallel
           {
             float *own = reinterpret_cast<float *>(memory->address(0)) +
                          omp_get_thread_num() * count;
             cpu::vectorise([&]<int Lanes>() EPL_INLINE {
               for (int64_t i = 0; i < count * passes; i += Lanes) {
                 cpu::Floats<Lanes> value =
                     cpu::load<Lanes>(own + (i & (count - 1)));
                 for (int op = 0; op < Ops; op += 2)
                   value = (value + 1.0F) * 0.5F;
                 cpu::store(own + (i & (count - 1)), value);
               }
             });
           }
         });
}

std::string nameOfCpu() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);)
    if (size_t colon = line.find(": ");
        line.starts_with("model name") && colon != std::string::npos)
      return line.substr(colon + 2);
  return "CPU";
}

/// A job's container may have less than the machine.
int64_t memoryBytes() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), limit = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> limit
             ? std::min(bytes, limit)
             : bytes;
}

} // namespace

std::string measureHost() {
  int64_t threads = omp_get_max_threads();
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  constexpr int ops = 16;
  constexpr int64_t inCache = 1 << 12, beyondCache = 1 << 24;
  return concat(
      "host {\n  name: ", json(name.data()).dump(),
      "\n  device {\n    name: ", json(nameOfCpu()).dump(),
      "\n    cores: ", threads, "\n    memory: ", memoryBytes(),
      "\n    f32_flops: ", productFlops(ElementType::F32, threads),
      "\n    f16_flops: ", productFlops(ElementType::F16, threads),
      "\n    bf16_flops: ", productFlops(ElementType::BF16, threads),
      "\n    convolution_flops: ", convolutionFlops(threads),
      "\n    attention_flops: ", attentionFlops(threads),
      "\n    vector_ops: ", ops * streamRate<ops>(threads, inCache, 256),
      "\n    memory_bandwidth: ",
      2 * sizeof(float) * streamRate<2>(threads, beyondCache, 1),
      "\n    launch_seconds: 2e-6\n  }\n}\n");
}

} // namespace epl::probe
