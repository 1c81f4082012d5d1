// The CPU as a device: an arena in huge pages, and OpenMP threads.

#include "Collectives/Network.h"
#include "Support/Messages.h"
#include "epl/Runtime/Device.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <omp.h>
#include <sys/mman.h>

namespace epl::runtime {
namespace {

/// Zeroed memory that starts on a huge page, and is backed once it is touched.
class Pages {
public:
  explicit Pages(size_t bytes) : mappedBytes(bytes + 2 * hugePage) {
    mapping = mmap(nullptr, mappedBytes, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
      fail("cannot allocate the ", bytes >> 20,
           " MiB of memory that a rank needs; compile for a smaller batch");
    madvise(mapping, mappedBytes, MADV_HUGEPAGE);
    start = static_cast<std::byte *>(mapping) +
            -reinterpret_cast<uintptr_t>(mapping) % hugePage;
  }
  Pages(const Pages &) = delete;
  Pages &operator=(const Pages &) = delete;
  ~Pages() { munmap(mapping, mappedBytes); }

  std::byte *data() const { return start; }

private:
  static constexpr size_t hugePage = size_t{2} << 20;

  size_t mappedBytes;
  void *mapping;
  std::byte *start;
};

/// The temporary memory that all library calls share.
class Scratch {
public:
  void reserve(size_t needed) {
    if (needed > bytes || !pages) {
      bytes = needed;
      pages = std::make_unique<Pages>(bytes);
    }
  }
  std::byte *data() const { return pages->data(); }

private:
  size_t bytes = 0;
  std::unique_ptr<Pages> pages;
};

class KernelLaunch final : public Launch {
public:
  KernelLaunch(const KernelOp &op, std::byte *arena)
      : entry(op.entry), tasks(op.tasks),
        isThreaded(tasks > 1 && omp_get_max_threads() > 1) {
    for (int64_t offset : op.buffers)
      buffers.push_back(arena + offset);
  }

  void run() override {
    if (!isThreaded)
      return runShare(0, 1);
#pragma omp parallel
    runShare(omp_get_thread_num(), omp_get_num_threads());
  }

private:
  void runShare(int64_t thread, int64_t threads) const {
    int64_t begin = tasks * thread / threads;
    int64_t end = tasks * (thread + 1) / threads;
    if (begin < end)
      entry(buffers.data(), begin, end);
  }

  EplKernel entry;
  int64_t tasks;
  bool isThreaded;
  std::vector<void *> buffers;
};

class CallLaunch final : public Launch {
public:
  CallLaunch(const CallOp &op, std::byte *arena, Scratch &scratch)
      : routine(prepareCpuLibraryCall(op.routine, op.inputs, op.outputs,
                                      *op.attributes)),
        arena(arena), scratch(scratch) {
    scratch.reserve(routine->scratchBytes());
  }

  void run() override { routine->run(arena, scratch.data()); }

private:
  std::unique_ptr<LibraryCall> routine;
  std::byte *arena;
  Scratch &scratch;
};

template <typename T>
std::optional<int64_t> firstOutside(const std::byte *data,
                                    const CheckIndicesOp &op) {
  for (T value : std::span(reinterpret_cast<const T *>(data), op.count))
    if (value < 0 || value >= op.limit)
      return value;
  return std::nullopt;
}

class CpuStepQueue final : public StepQueue {
public:
  CpuStepQueue(Device &device, const Function &function)
      : device(device), function(function) {}

  void stageInputs(std::span<const Bytes> inputs) override {
    for (size_t i = 0; i < inputs.size(); ++i)
      device.write(function.inputs[i].offset, inputs[i]);
  }

  void submit(std::span<const uint64_t> values,
              const std::function<void()> &issue) override {
    scalars = values;
    issue();
  }

  void storeScalar(size_t index, int64_t offset, int64_t bytes) override {
    device.write(offset, std::as_bytes(scalars.subspan(index)).first(bytes));
  }

  std::optional<int64_t> findBadIndex(const CheckIndicesOp &op,
                                      int64_t offset) override {
    return op.type == ElementType::I32
               ? firstOutside<int32_t>(device.address(offset), op)
               : firstOutside<int64_t>(device.address(offset), op);
  }

private:
  Device &device;
  const Function &function;
  std::span<const uint64_t> scalars;
};

class CpuDevice final : public Device {
public:
  explicit CpuDevice(int64_t arenaBytes) : arena(arenaBytes) {}

  void write(int64_t offset, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, address(offset));
  }

  void read(int64_t offset, std::span<std::byte> bytes) override {
    std::copy_n(address(offset), bytes.size(), bytes.begin());
  }

  std::byte *address(int64_t offset) override { return arena.data() + offset; }

  std::unique_ptr<Launch> prepare(const KernelOp &op) override {
    return std::make_unique<KernelLaunch>(op, arena.data());
  }

  std::unique_ptr<Launch> prepare(const CallOp &op) override {
    return std::make_unique<CallLaunch>(op, arena.data(), scratch);
  }

  StepQueue &addQueue(const Function &function, size_t /*scalarCount*/,
                      bool /*replays*/) override {
    return queues.emplace_back(*this, function);
  }

  uint64_t startCopy(int64_t source, int64_t target, int64_t bytes) override {
    std::copy_n(address(source), bytes, address(target));
    return 0;
  }

private:
  Pages arena;
  Scratch scratch;
  std::deque<CpuStepQueue> queues;
};

} // namespace

std::unique_ptr<Device> createCpuDevice(int64_t arenaBytes) {
  return std::make_unique<CpuDevice>(arenaBytes);
}

void prepareDeviceEnvironment(const Program & /*program*/) {}

std::unique_ptr<Device> createDevice(const Program &program, Network &network,
                                     double /*timeoutSeconds*/) {
  return createCpuDevice(program.stages[network.place().stage].arenaBytes);
}

} // namespace epl::runtime
