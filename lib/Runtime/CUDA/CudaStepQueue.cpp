#include "CUDA/CudaStepQueue.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace epl::runtime::cuda {
namespace {

/// The GPU fetches one piece while the host fills the next.
constexpr int64_t pieceBytes = 8 << 20;
/// A larger output is read only if it is asked for.
constexpr int64_t maxDownloadBytes = 1 << 20;

int64_t aligned(int64_t bytes) { return (bytes + 255) / 256 * 256; }

bool isDownloaded(const Output &output) {
  return output.bytes() > 0 && output.bytes() <= maxDownloadBytes;
}

} // namespace

void EventTimer::mark() {
  if (marks == events.size())
    events.push_back(Gpu::newEvent(CU_EVENT_DEFAULT));
  EPL_CALL(Driver, cuEventRecord, events[marks++].get(), gpu.compute());
}

std::span<const double> EventTimer::takeIntervals() {
  intervals.clear();
  for (size_t i = 1; i < marks; ++i) {
    float milliseconds = 0;
    EPL_CALL(Driver, cuEventElapsedTime, &milliseconds, events[i - 1].get(),
             events[i].get());
    intervals.push_back(milliseconds / 1e3);
  }
  marks = 0;
  return intervals;
}

int64_t CudaStepQueue::inputBytesOf(const Function &function) {
  int64_t bytes = 0;
  for (const Tensor &input : function.inputs)
    bytes += aligned(input.bytes());
  return bytes;
}

CudaStepQueue::CudaStepQueue(Context &context, const Function &function,
                             size_t scalarCount, bool replays)
    : context(context), gpu(context.gpu), function(function), replays(replays),
      storeKernel(gpu.function("eplStore")),
      checkKernel(gpu.function("eplCheckIndices")),
      nextInputs(gpu.allocate(inputBytesOf(function))),
      parameterBytes(sizeof(BadIndexRecord) + scalarCount * sizeof(uint64_t)),
      parameters(gpu.allocate(parameterBytes)),
      pinnedParameters(Gpu::allocatePinned(parameterBytes)), eventTimer(gpu) {
  for (Memory &buffer : pinnedInputs)
    buffer = Gpu::allocatePinned(inputBytesOf(function));
  planDownloads();
}

void CudaStepQueue::planDownloads() {
  int64_t bytes = 0;
  for (const Output &output : function.outputs)
    bytes += isDownloaded(output) ? aligned(output.bytes()) : 0;
  pinnedOutputs = Gpu::allocatePinned(bytes);
  std::byte *next = pinnedOutputs.get();
  for (const Output &output : function.outputs) {
    if (!isDownloaded(output))
      continue;
    downloads.push_back({output.offset, std::span(next, output.bytes())});
    next += aligned(output.bytes());
  }
}

void CudaStepQueue::stageInputs(std::span<const Bytes> inputs) {
  std::swap(pinnedInputs[0], pinnedInputs[1]);
  int64_t start = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (int64_t done = 0; done < std::ssize(inputs[i]); done += pieceBytes) {
      int64_t bytes = std::min(pieceBytes, std::ssize(inputs[i]) - done);
      std::byte *pinned = pinnedInputs[0].get() + start + done;
      std::memcpy(pinned, inputs[i].data() + done, bytes);
      gpu.copy(nextInputs.get() + start + done, pinned, bytes,
               context.inputStream);
    }
    start += aligned(function.inputs[i].bytes());
  }
}

void CudaStepQueue::takeInputs() {
  gpu.streamWait(gpu.compute(), gpu.record(context.inputStream));
  int64_t start = 0;
  for (const Tensor &input : function.inputs) {
    if (input.bytes() > 0)
      gpu.copy(context.device.address(input.offset), nextInputs.get() + start,
               input.bytes(), gpu.compute());
    start += aligned(input.bytes());
  }
  gpu.streamWait(context.inputStream, gpu.record(gpu.compute()));
}

void CudaStepQueue::submit(std::span<const uint64_t> scalars,
                           const std::function<void()> &issue) {
  context.current = {};
  takeInputs();
  std::memset(pinnedParameters.get(), 0, sizeof(BadIndexRecord));
  std::ranges::copy(std::as_bytes(scalars),
                    pinnedParameters.get() + sizeof(BadIndexRecord));
  gpu.copy(parameters.get(), pinnedParameters.get(), parameterBytes,
           gpu.compute());

  // In their first run the libraries load kernels and allocate, which a capture
  // does not allow.
  if (!replays || !std::exchange(hasRun, true))
    return issueWithDownloads(issue);
  if (!graph)
    graph = gpu.capture([&] { issueWithDownloads(issue); });
  gpu.replay(*graph);
}

void CudaStepQueue::issueWithDownloads(const std::function<void()> &issue) {
  issue();
  for (auto [offset, bytes] : downloads)
    gpu.copy(bytes.data(), context.device.address(offset), std::ssize(bytes),
             gpu.compute());
  if (!checks.empty())
    gpu.copy(pinnedParameters.get(), parameters.get(), sizeof(BadIndexRecord),
             gpu.compute());
}

void CudaStepQueue::storeScalar(size_t index, int64_t offset, int64_t bytes) {
  const auto *scalars = reinterpret_cast<const uint64_t *>(
      parameters.get() + sizeof(BadIndexRecord));
  gpu.launch(storeKernel, 1,
             StoreArguments{context.device.address(offset), scalars + index,
                            static_cast<int32_t>(bytes)});
}

std::optional<int64_t> CudaStepQueue::findBadIndex(const CheckIndicesOp &op,
                                                   int64_t offset) {
  auto number = std::ranges::find(checks, &op) - checks.begin() + 1;
  if (number > std::ssize(checks))
    checks.push_back(&op);
  gpu.launch(
      checkKernel, op.count,
      CheckArguments{context.device.address(offset), op.count, op.limit,
                     op.type == ElementType::I64, static_cast<int32_t>(number),
                     reinterpret_cast<BadIndexRecord *>(parameters.get())});
  return std::nullopt;
}

std::optional<BadIndex> CudaStepQueue::finish() {
  gpu.synchronizeCompute();
  context.current = downloads;
  BadIndexRecord bad{};
  std::memcpy(&bad, pinnedParameters.get(), sizeof(bad));
  if (bad.check == 0)
    return std::nullopt;
  return BadIndex{checks.at(bad.check - 1), bad.value};
}

} // namespace epl::runtime::cuda
