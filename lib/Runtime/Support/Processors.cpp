// This machine's processors: what they can run, and which thread goes where.

#include "Support/Processors.h"

#include "Support/Messages.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <omp.h>
#include <unistd.h>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace epl::runtime {
namespace {

/// The instruction sets that code generation draws on, under LLVM's names.
std::map<std::string, bool> testableFeatures() {
#ifdef __x86_64__
#define FEATURE(name) {name, __builtin_cpu_supports(name) != 0}
  return {FEATURE("sse3"),
          FEATURE("ssse3"),
          FEATURE("sse4.1"),
          FEATURE("sse4.2"),
          FEATURE("sse4a"),
          FEATURE("popcnt"),
          FEATURE("lzcnt"),
          FEATURE("movbe"),
          FEATURE("bmi"),
          FEATURE("bmi2"),
          FEATURE("f16c"),
          FEATURE("fma"),
          FEATURE("fma4"),
          FEATURE("xop"),
          FEATURE("gfni"),
          FEATURE("avx"),
          FEATURE("avx2"),
          FEATURE("avxvnni"),
          FEATURE("avx512f"),
          FEATURE("avx512vl"),
          FEATURE("avx512bw"),
          FEATURE("avx512dq"),
          FEATURE("avx512cd"),
          FEATURE("avx512ifma"),
          FEATURE("avx512vbmi"),
          FEATURE("avx512vbmi2"),
          FEATURE("avx512vnni"),
          FEATURE("avx512bitalg"),
          FEATURE("avx512vpopcntdq"),
          FEATURE("avx512bf16"),
          FEATURE("avx512fp16")};
#undef FEATURE
#else
  return {};
#endif
}

/// Names a core by the first of its hardware threads.
int coreOf(int cpu) {
  std::ifstream siblings(concat("/sys/devices/system/cpu/cpu", cpu,
                                "/topology/thread_siblings_list"));
  int first = 0;
  return siblings >> first ? first : cpu;
}

std::optional<int> containerQuota() {
  std::ifstream limit("/sys/fs/cgroup/cpu.max");
  int64_t time = 0;
  int64_t period = 0;
  if (limit >> time >> period && period > 0)
    return static_cast<int>((time + period - 1) / period);
  return std::nullopt;
}

void flushSubnormals() {
#if defined(__x86_64__)
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
  _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
#elif defined(__aarch64__)
  uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  asm volatile("msr fpcr, %0" : : "r"(control | 1U << 24));
#endif
}

void bindThisThread(const std::vector<int> &cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (int cpu : cpus)
    CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof(set), &set);
}

} // namespace

void checkCpuFeatures(const std::string &cpu,
                      const std::vector<std::string> &features) {
  std::map<std::string, bool> present = testableFeatures();
  std::vector<std::string> missing;
  for (const std::string &feature : features)
    if (auto found = present.find(feature);
        found != present.end() && !found->second)
      missing.push_back(feature);
  if (!missing.empty())
    fail("this executable was compiled for the processor ", quote(cpu),
         ", and this one lacks ", quoteList(missing),
         "; compile it here, or name this processor with epl-translate --mcpu");
}

cpu_set_t allowedCpus() {
  cpu_set_t set;
  // This fails only where there are more processors than a set can hold.
  if (sched_getaffinity(0, sizeof(set), &set) != 0)
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
      CPU_SET(cpu, &set);
  return set;
}

CpuShare discoverCpus() {
  cpu_set_t allowed = allowedCpus();
  std::map<int, std::vector<int>> cpusByCore;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
    if (CPU_ISSET(cpu, &allowed))
      cpusByCore[coreOf(cpu)].push_back(cpu);
  CpuShare share;
  for (auto &[core, cpus] : cpusByCore)
    share.cores.push_back(std::move(cpus));
  share.quota = containerQuota();
  return share;
}

ThreadPlan planThreads(const CpuShare &share, std::optional<int> requested) {
  auto coreCount = static_cast<int>(share.cores.size());
  int usable = std::min(coreCount, share.quota.value_or(coreCount));
  ThreadPlan plan{requested.value_or(std::max(1, usable / share.sharers))};

  size_t total = static_cast<size_t>(plan.threads) * share.sharers;
  std::vector<std::vector<int>> units = share.cores;
  if (total > units.size()) {
    units.clear();
    for (const std::vector<int> &core : share.cores)
      for (int cpu : core)
        units.push_back({cpu});
  }
  if (total > units.size())
    return plan;

  plan.bindings.resize(plan.threads);
  size_t turn = static_cast<size_t>(share.place) * plan.threads;
  for (std::vector<int> &cpus : plan.bindings) {
    for (size_t unit = turn * units.size() / total;
         unit < (turn + 1) * units.size() / total; ++unit)
      cpus.insert(cpus.end(), units[unit].begin(), units[unit].end());
    ++turn;
  }
  return plan;
}

void startThreads(const ThreadPlan &plan) {
  omp_set_dynamic(0);
  omp_set_num_threads(plan.threads);
#ifdef KMP_VERSION_MAJOR
  // LLVM's OpenMP marks its presence with a file that a killed process would
  // leave behind. It serves only to notice a second copy of the library.
  unlink(concat("/dev/shm/__KMP_REGISTERED_LIB_", getpid(), "_", getuid())
             .c_str());
  if (plan.isOversubscribed())
    kmp_set_blocktime(0);
#endif
  bool bind =
      !plan.isOversubscribed() && omp_get_proc_bind() == omp_proc_bind_false;
  // LLVM's OpenMP copies this thread's mode to the others at each region, and
  // restores it afterwards. Other libraries leave each thread its own.
  flushSubnormals();
#pragma omp parallel
  {
    flushSubnormals();
    if (bind)
      bindThisThread(plan.bindings[omp_get_thread_num()]);
  }
}

} // namespace epl::runtime
