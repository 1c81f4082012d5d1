// A GPU as a device. Work is only handed to streams, which events keep in
// order; the host waits when a function ends, and to read.

#include "CUDA/Code.h"
#include "CUDA/CudaStepQueue.h"
#include "CUDA/Environment.h"
#include "CUDA/GpuChoice.h"
#include "CUDA/LibraryCalls.h"
#include "CUDA/ProcessGroups.h"
#include "Execution/Images.h"
#include "Support/Messages.h"
#include "epl/Runtime/Device.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <omp.h>
#include <sched.h>
#include <utility>

namespace epl::runtime {
namespace cuda {
namespace {

class StepsLaunch final : public Launch {
public:
  explicit StepsLaunch(Steps steps) : steps(std::move(steps)) {}

  void run() override {
    for (const Step &step : steps) {
      InLibrary calling;
      step();
    }
  }

private:
  Steps steps;
};

class GpuKernelLaunch final : public Launch {
public:
  GpuKernelLaunch(const Gpu &gpu, size_t module, const Code::Kernel &kernel,
                  int64_t blocks, std::vector<void *> addresses)
      : gpu(gpu), function(gpu.function(module, kernel.name)), blocks(blocks),
        threads(kernel.threads), buffers(std::move(addresses)) {
    for (void *&buffer : buffers)
      arguments.push_back(static_cast<void *>(&buffer));
  }

  void run() override {
    gpu.launch(function, blocks, threads, arguments.data());
  }

private:
  const Gpu &gpu;
  CUfunction function;
  int64_t blocks;
  unsigned threads;
  std::vector<void *> buffers, arguments;
};

/// The driver runs it on a thread of its own, in the compute stream's order.
class HostKernel {
public:
  HostKernel(const KernelOp &op, std::vector<void *> buffers)
      : entry(op.entry), tasks(op.tasks), buffers(std::move(buffers)),
        threads(std::min<int64_t>(omp_get_max_threads(), tasks)) {}

  static void run(void *kernel) {
    const auto &self = *static_cast<HostKernel *>(kernel);
#pragma omp parallel for num_threads(self.threads)
    for (int64_t share = 0; share < self.threads; ++share)
      self.entry(self.buffers.data(), self.tasks * share / self.threads,
                 self.tasks * (share + 1) / self.threads);
  }

private:
  EplKernel entry;
  int64_t tasks;
  std::vector<void *> buffers;
  int64_t threads;
};

/// Two pinned buffers. The host fills one while the other is on its way.
class Staging {
public:
  static constexpr int64_t halfBytes = 8 << 20;

  Staging(Gpu &gpu, CUstream stream)
      : gpu(gpu), stream(stream), memory(Gpu::allocatePinned(2 * halfBytes)) {}

  /// Up to `halfBytes`, for one copy on the stream.
  std::byte *take(int64_t bytes) {
    if (used + bytes > halfBytes) {
      if (otherIsFree)
        gpu.synchronize(*otherIsFree);
      otherIsFree = gpu.record(stream);
      half = 1 - half;
      used = 0;
    }
    return memory.get() + half * halfBytes + std::exchange(used, used + bytes);
  }

private:
  Gpu &gpu;
  CUstream stream;
  Memory memory;
  int64_t half = 0, used = 0;
  std::optional<Event> otherIsFree;
};

/// The executable's, and then that of each library that it has loaded.
std::vector<Code> readCodes() {
  std::vector<Code> codes{Code({eplManifest, eplKernels, eplConstants})};
  for (const ProgramImage &image : libraryImages())
    codes.emplace_back(image);
  return codes;
}

class CudaDevice final : public Device {
public:
  CudaDevice(const Program &program, Network &host, double timeoutSeconds)
      : stage(program.stages[host.place().stage]), codes(readCodes()),
        gpu(chooseGpu(program, host, codes.front().visibleDevices)),
        handles{gpu, codes.front().allowsTf32}, toGpu(gpu.newUrgentStream()),
        toHost(gpu.newUrgentStream()),
        queueContext{gpu, *this, gpu.newUrgentStream()}, staging(gpu, toGpu),
        gpuBytes(stage.arenaBytes - stage.hostBytes) {
    for (const Code &code : codes)
      gpu.load(code.imageFor(gpu.arch(), gpu.name()));
    int64_t used = gpuBytes - (program.predicts ? 0 : stage.predictBytes);
    int64_t needed = used + maxInputBytes();
    gpu.requireFree(needed);
    // What NCCL takes can only be seen, so it goes first.
    int64_t before = gpu.freeBytes();
    groups =
        std::make_unique<ProcessGroups>(gpu, program, host, timeoutSeconds);
    gpu.requireFree(needed, concat(" after NCCL has taken ",
                                   (before - gpu.freeBytes()) >> 20, " MiB"));
    arena = gpu.allocate(used);
    hostArena = Gpu::allocatePinned(stage.hostBytes);
    landing = Gpu::allocatePinned(Staging::halfBytes);
    gpu.clear(arena.get(), used)();
    std::memset(hostArena.get(), 0, stage.hostBytes);
  }

  std::byte *address(int64_t offset) override {
    return offset < gpuBytes ? arena.get() + offset
                             : hostArena.get() + (offset - gpuBytes);
  }

  void write(int64_t offset, std::span<const std::byte> bytes) override {
    queueContext.current = {};
    if (offset >= gpuBytes) {
      gpu.synchronizeCompute();
      std::ranges::copy(bytes, address(offset));
      return;
    }
    gpu.streamWait(toGpu, gpu.record(gpu.compute()));
    inPieces(bytes, [&](int64_t first, std::span<const std::byte> piece) {
      std::byte *pinned = staging.take(std::ssize(piece));
      std::ranges::copy(piece, pinned);
      gpu.copy(address(offset) + first, pinned, std::ssize(piece), toGpu);
    });
    gpu.streamWait(gpu.compute(), gpu.record(toGpu));
  }

  void read(int64_t offset, std::span<std::byte> bytes) override {
    for (auto [start, known] : queueContext.current) {
      if (offset >= start &&
          offset + std::ssize(bytes) <= start + std::ssize(known)) {
        std::copy_n(known.begin() + (offset - start), bytes.size(),
                    bytes.begin());
        return;
      }
    }
    if (offset < gpuBytes)
      return download(address(offset), bytes);
    gpu.synchronizeCompute();
    std::copy_n(address(offset), bytes.size(), bytes.begin());
  }

  std::unique_ptr<Launch> prepare(const KernelOp &op) override {
    std::vector<void *> buffers;
    buffers.reserve(op.buffers.size());
    for (int64_t offset : op.buffers)
      buffers.push_back(address(offset));
    if (op.isOnHost) {
      HostKernel *kernel = &hostKernels.emplace_back(op, std::move(buffers));
      return std::make_unique<StepsLaunch>(Steps{[this, kernel] {
        EPL_CALL(Driver, cuLaunchHostFunc, gpu.compute(), HostKernel::run,
                 kernel);
      }});
    }
    size_t image = op.index / kernelsPerImage;
    return std::make_unique<GpuKernelLaunch>(
        gpu, image, codes.at(image).kernels.at(op.index % kernelsPerImage),
        op.tasks, std::move(buffers));
  }

  std::unique_ptr<Launch> prepare(const CallOp &op) override {
    Call call(handles, op, arena.get());
    return std::make_unique<StepsLaunch>(std::move(call.steps));
  }

  StepQueue &addQueue(const Function &function, size_t scalarCount,
                      bool replays) override {
    // A grouped matmul's launches differ from run to run.
    for (const Instruction &instruction : function.instructions)
      if (const auto *call = std::get_if<CallOp>(&instruction.op))
        replays = replays && call->routine != "grouped_matmul";
    return queues.emplace_back(queueContext, function, scalarCount, replays);
  }

  uint64_t startCopy(int64_t source, int64_t target, int64_t bytes) override {
    CUstream stream = target < gpuBytes ? toGpu : toHost;
    gpu.streamWait(stream, gpu.record(gpu.compute()));
    gpu.copy(address(target), address(source), bytes, stream);
    return gpu.record(stream);
  }

  void streamWait(uint64_t event) override {
    gpu.streamWait(gpu.compute(), event);
  }

  Network *network() override { return &groups->network(); }

private:
  int64_t maxInputBytes() const {
    int64_t bytes = 0;
    for (const auto &[name, function] : stage.functions)
      bytes = std::max(bytes, CudaStepQueue::inputBytesOf(function));
    return bytes;
  }

  template <typename Byte, typename Visit>
  static void inPieces(std::span<Byte> bytes, Visit visit) {
    for (int64_t first = 0; first < std::ssize(bytes);
         first += Staging::halfBytes)
      visit(first, bytes.subspan(first, std::min(Staging::halfBytes,
                                                 std::ssize(bytes) - first)));
  }

  void download(const std::byte *source, std::span<std::byte> bytes) {
    inPieces(bytes, [&](int64_t first, std::span<std::byte> piece) {
      gpu.copy(landing.get(), source + first, std::ssize(piece), gpu.compute());
      gpu.synchronizeCompute();
      std::copy_n(landing.get(), piece.size(), piece.begin());
    });
  }

  const Stage &stage;
  std::vector<Code> codes;
  /// The driver may still run one while a failure unwinds.
  std::deque<HostKernel> hostKernels;
  Gpu gpu;
  Handles handles;
  CUstream toGpu, toHost;
  CudaStepQueue::Context queueContext;
  Staging staging;
  int64_t gpuBytes;
  Memory arena, hostArena, landing;
  std::deque<CudaStepQueue> queues;
  /// Last, so that NCCL lets go of the GPU before anything waits for it.
  std::unique_ptr<ProcessGroups> groups;
};

/// The threads of the driver and of NCCL inherit this thread's processors, so
/// it takes those of all the rank's threads.
void widenAffinity() {
  cpu_set_t all;
  CPU_ZERO(&all);
#pragma omp parallel
  {
    cpu_set_t own;
    if (sched_getaffinity(0, sizeof(own), &own) == 0) {
#pragma omp critical
      CPU_OR(&all, &all, &own);
    }
  }
  sched_setaffinity(0, sizeof(all), &all);
}

} // namespace
} // namespace cuda

void prepareDeviceEnvironment(const Program &program) {
  cuda::prepareEnvironment(program);
}

std::unique_ptr<Device> createDevice(const Program &program, Network &network,
                                     double timeoutSeconds) {
  if (network.rank() == 0)
    cuda::noteReplacedVariables();
  cuda::widenAffinity();
  return std::make_unique<cuda::CudaDevice>(program, network, timeoutSeconds);
}

} // namespace epl::runtime
