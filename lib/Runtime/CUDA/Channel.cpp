#include "CUDA/Channel.h"

#include "Collectives/Network.h"
#include "Support/Messages.h"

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

Channel::Channel(Gpu &gpu, int rank, int size, const Spread &spread)
    : Communicator(rank, size), gpu(gpu), stream(gpu.newUrgentStream()) {
  ncclUniqueId id{};
  if (rank == 0)
    EPL_CALL(Nccl, ncclGetUniqueId, &id);
  spread(std::as_writable_bytes(std::span(&id, 1)));
  EPL_CALL(Nccl, ncclCommInitRank, &group, size, id, rank);
}

void Channel::abort() {
  InLibrary mayBlock;
  if (group != nullptr && EPL_FIND(Nccl, ncclCommAbort)(
                              std::exchange(group, nullptr)) != ncclSuccess)
    printNote("NCCL could not abort its transfers");
}

void Channel::close() {
  EPL_CALL(Nccl, ncclCommDestroy, std::exchange(group, nullptr));
}

void Channel::checkHealth() const {
  ncclResult_t state = ncclSuccess;
  EPL_CALL(Nccl, ncclCommGetAsyncError, group, &state);
  if (state != ncclInProgress)
    check(state, "a transfer");
}

template <typename Start>
Ticket Channel::afterCompute(Start start) {
  gpu.holdUntil(stream, gpu.mark(gpu.compute()));
  start();
  return gpu.mark(stream);
}

bool Channel::isDone(Ticket ticket) const {
  gpu.holdUntil(gpu.compute(), ticket);
  return true;
}

Ticket Channel::startAllReduce(std::byte *data, int64_t count, ElementType type,
                               Reduction reduction) {
  constexpr std::array operations{ncclSum, ncclMax, ncclMin};
  return afterCompute([&] {
    EPL_CALL(Nccl, ncclAllReduce, data, data, count, ncclTypeOf(type),
             operations[static_cast<size_t>(reduction)], group, stream);
  });
}

Ticket Channel::startAllGather(const std::byte *source, int64_t bytes,
                               std::byte *target) {
  return afterCompute([&] {
    EPL_CALL(Nccl, ncclAllGather, source, target, bytes, ncclUint8, group,
             stream);
  });
}

Ticket Channel::startReduceScatter(const std::byte *source, int64_t count,
                                   ElementType type, std::byte *target) {
  return afterCompute([&] {
    EPL_CALL(Nccl, ncclReduceScatter, source, target, count, ncclTypeOf(type),
             ncclSum, group, stream);
  });
}

Ticket Channel::startAllToAll(const std::byte *source, int64_t bytes,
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

Ticket Channel::startSend(int peer, std::span<const std::byte> bytes) {
  return afterCompute([&] {
    EPL_CALL(Nccl, ncclSend, bytes.data(), bytes.size(), ncclUint8, peer, group,
             stream);
  });
}

Ticket Channel::startReceive(int peer, std::span<std::byte> bytes) {
  return afterCompute([&] {
    EPL_CALL(Nccl, ncclRecv, bytes.data(), bytes.size(), ncclUint8, peer, group,
             stream);
  });
}

} // namespace epl::runtime::cuda
