#include "CUDA/NcclCommunicator.h"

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

NcclCommunicator::NcclCommunicator(Gpu &gpu, int rank, int size,
                                   const Broadcast &broadcast)
    : Communicator(rank, size), gpu(gpu), stream(gpu.newUrgentStream()) {
  ncclUniqueId id{};
  if (rank == 0)
    EPL_CALL(Nccl, ncclGetUniqueId, &id);
  broadcast(std::as_writable_bytes(std::span(&id, 1)));
  EPL_CALL(Nccl, ncclCommInitRank, &group, size, id, rank);
}

void NcclCommunicator::abort() {
  InLibrary mayBlock;
  if (group != nullptr && EPL_FIND(Nccl, ncclCommAbort)(
                              std::exchange(group, nullptr)) != ncclSuccess)
    printNote("NCCL could not abort its transfers");
}

void NcclCommunicator::close() {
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

bool NcclCommunicator::isDone(Ticket ticket) const {
  gpu.streamWait(gpu.compute(), ticket);
  return true;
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

Ticket NcclCommunicator::startSend(int peer, std::span<const std::byte> bytes) {
  return afterCompute([&] {
    EPL_CALL(Nccl, ncclSend, bytes.data(), bytes.size(), ncclUint8, peer, group,
             stream);
  });
}

Ticket NcclCommunicator::startReceive(int peer, std::span<std::byte> bytes) {
  return afterCompute([&] {
    EPL_CALL(Nccl, ncclRecv, bytes.data(), bytes.size(), ncclUint8, peer, group,
             stream);
  });
}

} // namespace epl::runtime::cuda
