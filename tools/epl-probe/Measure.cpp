#include "Measure.h"

#include "CPU/Simd.h"
#include "Support/Messages.h"
#include "epl/Runtime/Device.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <climits>
#include <ctime>
#include <fstream>
#include <omp.h>
#include <ranges>
#include <unistd.h>

namespace epl::probe {
namespace {

using namespace runtime;
using nlohmann::json;

/// Counts only while this thread runs, so a busy machine seems no slower.
double threadSeconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) +
         1e-9 * static_cast<double>(time.tv_nsec);
}

template <typename Work>
double medianSeconds(Work work) {
  constexpr double secondsForEach = 0.08;
  constexpr size_t minRuns = 3;
  std::vector<double> runs;
  for (double first = threadSeconds(), now = first;
       runs.size() < minRuns || now - first < secondsForEach;) {
    work();
    runs.push_back(threadSeconds() - now);
    now += runs.back();
  }
  std::ranges::sort(runs);
  return runs[runs.size() / 2];
}

/// Runs `rate` on every core at once, each by itself, and adds the results.
template <typename Rate>
double onAllCores(Rate rate) {
  double total = 0;
#pragma omp parallel reduction(+ : total)
  {
    omp_set_num_threads(1);
    total += rate();
  }
  return total;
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
    return medianSeconds([&] { launch->run(); });
  }

private:
  int64_t bytes = 0;
};

double matmulFlops(ElementType type) {
  constexpr int64_t rows = 512, side = 768;
  Bench bench;
  View a = bench.tensor({rows, side}, type),
       b = bench.tensor({side, side}, type),
       c = bench.tensor({rows, side}, type);
  return 2.0 * static_cast<double>(rows * side * side) /
         bench.seconds("matmul", {a, b}, {c});
}

double convolutionFlops() {
  constexpr int64_t channels = 64, side = 14, taps = 3;
  Shape shape{32, channels, side, side};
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

double attentionFlops() {
  constexpr int64_t heads = 8, length = 256, width = 64;
  Shape shape{2, heads, length, width};
  Bench bench;
  std::vector<View> inputs{bench.tensor(shape), bench.tensor(shape),
                           bench.tensor(shape)};
  std::vector<View> outputs{bench.tensor(shape),
                            bench.tensor({2, heads, length})};
  json options{{"scale", 0.125},
               {"causal", false},
               {"dropout", 0.0},
               {"has_bias", false}};
  return 4.0 * static_cast<double>(elementCount(shape) * length) /
         bench.seconds("attention", inputs, outputs, options);
}

/// Runs `Ops` operations on each of `count` floats, in place. Returns elements
/// per second.
template <int Ops>
double streamRate(int64_t count, int64_t passes) {
  std::unique_ptr<Device> memory = createCpuDevice(count * 4);
  auto *floats = reinterpret_cast<float *>(memory->address(0));
  return static_cast<double>(count * passes) / medianSeconds([&] {
           cpu::vectorise([&]<int Lanes>() EPL_INLINE {
             for (int64_t i = 0; i < count * passes; i += Lanes) {
               float *at = floats + (i & (count - 1));
               cpu::Floats<Lanes> value = cpu::load<Lanes>(at);
               for (int op = 0; op < Ops; op += 2)
                 value = (value + 1.0F) * 0.5F;
               cpu::store(at, value);
             }
           });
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
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  constexpr int ops = 16;
  constexpr int64_t inCache = 1 << 12, beyondCache = 1 << 24;
  struct Rate {
    const char *field;
    double (*measure)();
    double best = 0;
  };
  std::vector<Rate> rates{
      {"f32_flops", [] { return matmulFlops(ElementType::F32); }},
      {"f16_flops", [] { return matmulFlops(ElementType::F16); }},
      {"bf16_flops", [] { return matmulFlops(ElementType::BF16); }},
      {"convolution_flops", convolutionFlops},
      {"attention_flops", attentionFlops},
      {"vector_ops", [] { return ops * streamRate<ops>(inCache, 256); }},
      {"memory_bandwidth",
       [] { return 2 * sizeof(float) * streamRate<2>(beyondCache, 1); }}};
  // A virtual machine's cores can run at half speed for a while after they
  // wake.
  constexpr int rounds = 3;
  for (int round = 0; round < rounds; ++round)
    for (Rate &rate : rates)
      rate.best = std::max(rate.best, onAllCores(rate.measure));

  std::string spec = concat(
      "host {\n  name: ", json(name.data()).dump(),
      "\n  device {\n    name: ", json(nameOfCpu()).dump(),
      "\n    cores: ", omp_get_max_threads(), "\n    memory: ", memoryBytes());
  for (const Rate &rate : rates)
    spec += concat("\n    ", rate.field, ": ", rate.best);
  return spec + "\n    launch_seconds: 2e-6\n  }\n}\n";
}

} // namespace epl::probe
