#include "CUDA/NcclCommunicator.h"

#include "Collectives/Network.h"
#include "Support/Messages.h"
#include "Support/Stopwatch.h"

#include <nccl.h>

#include <array>
#include <utility>

namespace epl::runtime::cuda {

static void check(ncclResult_t result, const char *call) {
  if (result == ncclSuccess)
    return;
  std::string detail = EPL_FIND(Nccl, ncclGetLastError)(nullptr);
  std::string message = concat("NCCL failed in ", call, ": ",
                               EPL_FIND(Nccl, ncclGetErrorString)(result),
                               detail.empty() ? "" : ": ", detail);
  if (result == ncclRemoteError)
    throw LostRank(message);
  fail(message);
}

static ncclDataType_t ncclTypeOf(ElementType type) {
  switch (type) {
  case ElementType::F32:
    return ncclFloat32;
  case ElementType::F16:
    return ncclFloat16;
  case ElementType::BF16:
    return ncclBfloat16;
  case ElementType::I64:
    return ncclInt64;
  case ElementType::I32:
    return ncclInt32;
  default:
    return ncclUint8;
  }
}

template <typename Invoke>
void NcclCommunicator::complete(const char *call, Invoke invoke) {
  InLibrary mayBlock;
  ncclResult_t state = invoke();
  if (!isBlocking && state == ncclSuccess)
    state = ncclInProgress;
  Backoff backoff(/*oversubscribed=*/true);
  for (Stopwatch waiting; state == ncclInProgress; backoff.pause()) {
    if (gpu.watch)
      gpu.watch(waiting.seconds());
    check(EPL_FIND(Nccl, ncclCommGetAsyncError)(group, &state), call);
  }
  check(state, call);
}

NcclCommunicator::NcclCommunicator(Gpu &gpu, int rank, int size,
                                   const Broadcast &broadcast, Use use)
    : Communicator(rank, size), gpu(gpu), stream(gpu.newUrgentStream()),
      isBlocking(use == Use::Collectives) {
  int version = 0;
  EPL_CALL(Nccl, ncclGetVersion, &version);
  if (version < NCCL_VERSION(2, 26, 0))
    fail("this machine's NCCL is version ", version / 10000, ".",
         version / 100 % 100,
         ", which cannot order several communicators; install 2.26 or later");
  ncclUniqueId id{};
  if (rank == 0)
    EPL_CALL(Nccl, ncclGetUniqueId, &id);
  broadcast(std::as_writable_bytes(std::span(&id, 1)));

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = isBlocking ? 1 : 0;
  if (use == Use::Messages) {
    config.minCTAs = 1;
    config.maxCTAs = 4;
  }
  try {
    complete("ncclCommInitRankConfig", [&] {
      return EPL_FIND(Nccl, ncclCommInitRankConfig)(&group, size, id, rank,
                                                    &config);
    });
  } catch (...) {
    abort();
    throw;
  }
}

void NcclCommunicator::abort() {
  InLibrary mayBlock;
  if (group != nullptr && EPL_FIND(Nccl, ncclCommAbort)(
                              std::exchange(group, nullptr)) != ncclSuccess)
    printNote("NCCL could not abort its transfers");
}

void NcclCommunicator::close() {
  if (!isBlocking)
    complete("ncclCommFinalize",
             [&] { return EPL_FIND(Nccl, ncclCommFinalize)(group); });
  EPL_CALL(Nccl, ncclCommDestroy, std::exchange(group, nullptr));
}

void NcclCommunicator::checkHealth() const {
  ncclResult_t state = ncclSuccess;
  EPL_CALL(Nccl, ncclCommGetAsyncError, group, &state);
  if (state != ncclInProgress)
    check(state, "a transfer");
}

template <typename Start>
Ticket NcclCommunicator::afterCompute(Start start) {
  gpu.streamWait(stream, gpu.record(gpu.compute()));
  start();
  return gpu.record(stream);
}

Ticket NcclCommunicator::startAllReduce(std::byte *data, int64_t count,
                                        ElementType type, Reduction reduction) {
  constexpr std::array operations{ncclSum, ncclMax, ncclMin};
  return afterCompute([&] {
    EPL_CALL(Nccl, ncclAllReduce, data, data, count, ncclTypeOf(type),
             operations[static_cast<size_t>(reduction)], group, stream);
  });
}

Ticket NcclCommunicator::startAllGather(const std::byte *source, int64_t bytes,
                                        std::byte *target) {
  return afterCompute([&] {
    EPL_CALL(Nccl, ncclAllGather, source, target, bytes, ncclUint8, group,
             stream);
  });
}

Ticket NcclCommunicator::startReduceScatter(const std::byte *source,
                                            int64_t count, ElementType type,
                                            std::byte *target) {
  return afterCompute([&] {
    EPL_CALL(Nccl, ncclReduceScatter, source, target, count, ncclTypeOf(type),
             ncclSum, group, stream);
  });
}

Ticket NcclCommunicator::startAllToAll(const std::byte *source, int64_t bytes,
                                       std::byte *target) {
  return afterCompute([&] {
    EPL_CALL(Nccl, ncclGroupStart);
    for (int peer = 0; peer < size(); ++peer) {
      EPL_CALL(Nccl, ncclSend, source + peer * bytes, bytes, ncclUint8, peer,
               group, stream);
      EPL_CALL(Nccl, ncclRecv, target + peer * bytes, bytes, ncclUint8, peer,
               group, stream);
    }
    EPL_CALL(Nccl, ncclGroupEnd);
  });
}

std::optional<Ticket>
NcclCommunicator::startAllToAllV(std::span<const PeerBuffer> sends,
                                 std::span<const PeerBuffer> receives) {
  return afterCompute([&] {
    EPL_CALL(Nccl, ncclGroupStart);
    for (PeerBuffer send : sends)
      EPL_CALL(Nccl, ncclSend, send.bytes.data(), send.bytes.size(), ncclUint8,
               send.peer, group, stream);
    for (PeerBuffer receive : receives)
      EPL_CALL(Nccl, ncclRecv, receive.bytes.data(), receive.bytes.size(),
               ncclUint8, receive.peer, group, stream);
    EPL_CALL(Nccl, ncclGroupEnd);
  });
}

// Only once the call is complete is its kernel in the stream, for the event to
// follow.
Ticket NcclCommunicator::startSend(int peer, std::span<const std::byte> bytes) {
  return afterCompute([&] {
    complete("ncclSend", [&] {
      return EPL_FIND(Nccl, ncclSend)(bytes.data(), bytes.size(), ncclUint8,
                                      peer, group, stream);
    });
  });
}

Ticket NcclCommunicator::startReceive(int peer, std::span<std::byte> bytes) {
  return afterCompute([&] {
    complete("ncclRecv", [&] {
      return EPL_FIND(Nccl, ncclRecv)(bytes.data(), bytes.size(), ncclUint8,
                                      peer, group, stream);
    });
  });
}

} // namespace epl::runtime::cuda
