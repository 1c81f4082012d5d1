// Hands out a cluster's devices, and finds the probe of this machine.

#include "Cluster.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Threading.h"
#include "llvm/TargetParser/Host.h"

using namespace llvm;

namespace epl {

void Device::scale(double factor) {
  for (double *rate : {&f32Flops, &f16Flops, &bf16Flops, &convolutionFlops,
                       &attentionFlops, &vectorOps, &memoryBandwidth})
    *rate *= factor;
}

/// Each rank gets whole cores, as the runtime gives them, if there are enough.
static Device shareOf(Device cpu, int64_t ranks) {
  int64_t own = cpu.cores / ranks;
  cpu.scale(own > 0 ? static_cast<double>(own) / static_cast<double>(cpu.cores)
                    : 1 / static_cast<double>(ranks));
  cpu.cores = std::max<int64_t>(own, 1);
  cpu.memory /= ranks;
  cpu.network.bandwidth /= static_cast<double>(ranks);
  return cpu;
}

Expected<std::vector<Device>> Cluster::take(int64_t ranks) const {
  int64_t count = std::ssize(devices);
  std::vector<Device> taken;
  if (ranks <= count || isElastic) {
    for (int64_t rank = 0; rank < ranks; ++rank)
      taken.emplace_back(devices[rank % count]).host += rank / count;
    return taken;
  }
  if (!llvm::all_of(devices, std::mem_fn(&Device::isCpu)))
    return createStringError("the job has " + Twine(ranks) +
                             " devices, but cluster.spec only " + Twine(count));
  for (auto [index, cpu] : llvm::enumerate(devices)) {
    int64_t own = ranks / count + (std::cmp_less(index, ranks % count) ? 1 : 0);
    taken.insert(taken.end(), own, shareOf(cpu, own));
  }
  return taken;
}

static Expected<std::string> runProbe() {
  static int anchor = 0;
  SmallString<128> probe(
      sys::path::parent_path(sys::fs::getMainExecutable("", &anchor)));
  sys::path::append(probe, "epl-probe");
  SmallString<128> output;
  if (std::error_code failure =
          sys::fs::createTemporaryFile("epl", "txtpb", output))
    return createStringError("cannot make a temporary file: " +
                             failure.message());
  auto cleanUp =
      make_scope_exit([&] { std::ignore = sys::fs::remove(output); });
  std::string problem;
  if (sys::ExecuteAndWait(probe, {probe, "--alone"}, std::nullopt,
                          {StringRef(), StringRef(output), std::nullopt}, 0, 0,
                          &problem) != 0)
    return createStringError("cannot measure this machine with '" + probe +
                             "' " + problem + "; give cluster.spec instead");
  auto file = MemoryBuffer::getFile(output);
  if (!file)
    return createFileError(output, file.getError());
  return (*file)->getBuffer().str();
}

Expected<std::string> probeThisMachine(bool usesCache) {
  // A home folder may be shared by unlike machines, and a job given few cores.
  SmallString<128> path;
  if (!sys::path::cache_directory(path))
    return runProbe();
  sys::path::append(path, "epl",
                    "probe-" + sys::getHostCPUName() + "-" +
                        Twine(hardware_concurrency().compute_thread_count()) +
                        ".txtpb");
  if (auto cached = MemoryBuffer::getFile(path); cached && usesCache)
    return (*cached)->getBuffer().str();
  Expected<std::string> text = runProbe();
  // Without a cache, the next run only takes a second longer.
  if (text && !sys::fs::create_directories(sys::path::parent_path(path)))
    consumeError(writeToOutput(path, [&](raw_ostream &stream) {
      stream << *text;
      return Error::success();
    }));
  return text;
}

} // namespace epl
