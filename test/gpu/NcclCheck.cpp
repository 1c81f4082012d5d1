// Runs each of the runtime's NCCL transfers in a group of one rank, where the
// result is the input. A job of one rank has none, so it would not try them.

#include "CUDA/NcclCommunicator.h"
#include "Support/Messages.h"

#include <cstdio>
#include <cstring>

using namespace epl::runtime;

static void checkTransfers() {
  constexpr int64_t bytes = 1 << 20;
  cuda::countGpus();
  cuda::Gpu gpu(0);
  cuda::NcclCommunicator communicator(gpu, 0, 1, [](std::span<std::byte>) {});
  gpu.watch = [&](double seconds) {
    communicator.checkHealth();
    if (seconds > 60)
      fail("a transfer has not finished in a minute");
  };
  cuda::Memory sent = cuda::Gpu::allocatePinned(bytes);
  cuda::Memory got = cuda::Gpu::allocatePinned(bytes);
  cuda::Memory source = gpu.allocate(bytes), target = gpu.allocate(bytes);
  // These are finite floats of every width.
  for (int64_t i = 0; i < bytes; ++i)
    sent.get()[i] = static_cast<std::byte>(32 + i % 31);

  int count = 0;
  auto attempt = [&](const char *what, std::byte *input, auto start) {
    gpu.clear(target.get(), bytes)();
    gpu.copy(input, sent.get(), bytes, gpu.compute());
    gpu.streamWait(gpu.compute(), start());
    gpu.copy(got.get(), target.get(), bytes, gpu.compute());
    gpu.synchronizeCompute();
    if (std::memcmp(got.get(), sent.get(), bytes) != 0)
      fail(what, " changed its input");
    ++count;
  };
  for (ElementType type : {ElementType::F32, ElementType::F16,
                           ElementType::BF16, ElementType::I64}) {
    int64_t elements = bytes / byteWidth(type);
    for (Reduction kind : {Reduction::Sum, Reduction::Max, Reduction::Min})
      attempt("an all-reduce", target.get(), [&] {
        return communicator.startAllReduce(target.get(), elements, type, kind);
      });
    attempt("a reduce-scatter", source.get(), [&] {
      return communicator.startReduceScatter(source.get(), elements, type,
                                             target.get());
    });
  }
  attempt("an all-gather", source.get(), [&] {
    return communicator.startAllGather(source.get(), bytes, target.get());
  });
  attempt("a grouped send and receive", source.get(), [&] {
    return communicator.startAllToAll(source.get(), bytes, target.get());
  });
  communicator.close();
  std::printf("%d transfers with one rank on %s\n", count, gpu.name().c_str());
}

int main() {
  try {
    checkTransfers();
    return 0;
  } catch (const std::exception &error) {
    printError(error.what());
    return 1;
  }
}
