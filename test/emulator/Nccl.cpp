// Emulates NCCL's transfers. Nothing is buffered: a send holds its stream until
// it is received, and a collective until every member has started it. Where the
// members disagree, and NCCL would hang or give wrong sums, this reports an
// asynchronous error.

#include "Floats.h"
#include "Graph.h"
#include "NcclMember.h"

#include <algorithm>

using namespace emulator;
namespace fs = std::filesystem;

// NOLINTBEGIN(readability-identifier-naming)

namespace {

size_t widthOf(ncclDataType_t type) {
  static const std::map<ncclDataType_t, size_t> widths{
      {ncclUint8, 1},   {ncclInt32, 4},   {ncclInt64, 8},
      {ncclFloat16, 2}, {ncclFloat32, 4}, {ncclBfloat16, 2}};
  require(widths.contains(type), "data type ", type, " is not emulated");
  return widths.at(type);
}

template <typename T>
T combined(ncclRedOp_t operation, T a, T b) {
  if (operation == ncclSum)
    return a + b;
  return operation == ncclMax ? std::max(a, b) : std::min(a, b);
}

template <typename T>
void combineIntegers(ncclRedOp_t operation, std::string &total,
                     const std::string &terms) {
  for (size_t i = 0; i < total.size() / sizeof(T); ++i) {
    T &each = reinterpret_cast<T *>(total.data())[i];
    each =
        combined(operation, each, reinterpret_cast<const T *>(terms.data())[i]);
  }
}

void combine(ncclRedOp_t operation, ncclDataType_t type, std::string &total,
             std::string &terms) {
  if (type == ncclUint8)
    return combineIntegers<uint8_t>(operation, total, terms);
  if (type == ncclInt32)
    return combineIntegers<int32_t>(operation, total, terms);
  if (type == ncclInt64)
    return combineIntegers<int64_t>(operation, total, terms);
  Format format = type == ncclFloat32
                      ? Format::F32
                      : (type == ncclFloat16 ? Format::F16 : Format::BF16);
  FloatArray sums{reinterpret_cast<std::byte *>(total.data()), format};
  FloatArray more{reinterpret_cast<std::byte *>(terms.data()), format};
  for (size_t i = 0; i < total.size() / widthOf(type); ++i)
    sums.set(i, combined(operation, sums.get(i), more.get(i)));
}

std::string_view bytesAt(uint64_t address, size_t bytes) {
  return {reinterpret_cast<char *>(machine().contentsOf(address, bytes)),
          bytes};
}

void storeAt(uint64_t address, const std::string &data) {
  std::memcpy(machine().contentsOf(address, data.size()), data.data(),
              data.size());
}

uint64_t checked(const void *buffer, size_t count, ncclDataType_t type) {
  auto address = reinterpret_cast<uint64_t>(buffer);
  require(address % widthOf(type) == 0, "a buffer is not aligned");
  machine().contentsOf(address, count * widthOf(type));
  return address;
}

/// False while it waits for another process.
using Attempt = std::function<bool()>;

/// The transfers that have not finished, in the order of their launches.
std::deque<std::shared_ptr<std::shared_ptr<Member>>> launched;

/// Each transfer waits for all earlier ones, of any communicator, as NCCL's
/// implicit order may. So ranks that launch in different orders hang.
CUstream_st::Work inLaunchOrder(const std::shared_ptr<Member> &member,
                                Attempt attempt) {
  std::erase_if(launched, [](const auto &each) { return (*each)->isAborted; });
  require(launched.empty() || *launched.back() == member ||
              variable("NCCL_LAUNCH_ORDER_IMPLICIT", "0") == "1",
          "two communicators run at once without NCCL_LAUNCH_ORDER_IMPLICIT=1");
  ++member->unfinished;
  launched.push_back(std::make_shared<std::shared_ptr<Member>>(member));
  return {[member, turn = launched.back(), attempt = std::move(attempt)] {
    if (member->isAborted)
      return true;
    if (launched.front() != turn || !attempt())
      return false;
    launched.pop_front();
    --member->unfinished;
    return true;
  }};
}

/// `start` is called for each launch, of which a graph makes many.
void enqueue(const std::shared_ptr<Member> &member, CUstream stream,
             std::function<Attempt()> start) {
  trace('N');
  while (settings().fault == "full-queue")
    pause();
  machine().issue(stream,
                  [member, start = std::move(start), held = member->inGraphs] {
                    return inLaunchOrder(member, start());
                  });
}

enum class Collective : uint8_t { AllReduce, AllGather, ReduceScatter };

ncclResult_t startCollective(Collective kind, const void *from, void *to,
                             size_t count, ncclDataType_t type,
                             ncclRedOp_t operation, ncclComm_t communicator,
                             CUstream stream) {
  std::shared_ptr<Member> member = communicator->member;
  require(operation == ncclSum || operation == ncclMax || operation == ncclMin,
          "reduction ", operation, " is not emulated");
  size_t bytes = count * widthOf(type), own = bytes * member->rank;
  bool gathers = kind == Collective::AllGather;
  bool scatters = kind == Collective::ReduceScatter;
  size_t sourceParts = scatters ? member->size : 1;
  size_t targetParts = gathers ? member->size : 1;
  uint64_t source = checked(from, count * sourceParts, type);
  uint64_t target = checked(to, count * targetParts, type);
  require(source + (scatters ? own : 0) == target + (gathers ? own : 0) ||
              source + bytes * sourceParts <= target ||
              target + bytes * targetParts <= source,
          "a collective's buffers overlap, but not in place");

  std::string signature = concat(
      gathers ? "an all-gather"
              : (scatters ? "a reduce-scatter" : "an all-reduce"),
      " of ", count, " elements of type ", type, " by operation ", operation);
  std::vector<std::string> parts;
  auto attempt = [=, isPosted = false](const std::string &subject) mutable {
    if (member->rank == 1 && settings().fault == "network-error") {
      lastNcclError = "the emulated network has failed";
      member->state = ncclRemoteError;
    }
    if (member->state != ncclSuccess ||
        (member->rank == 1 && settings().fault == "network-stall"))
      return false;
    for (int peer = 0; !isPosted && peer < member->size; ++peer)
      member->post(subject, peer, signature,
                   bytesAt(source + (scatters ? peer * bytes : 0), bytes));
    isPosted = true;
    while (std::ssize(parts) < member->size) {
      std::optional<std::string> part =
          member->take(subject, static_cast<int>(parts.size()), signature);
      if (!part)
        return false;
      parts.push_back(std::move(*part));
    }
    for (size_t peer = 1; peer < parts.size(); ++peer) {
      if (gathers)
        parts.front() += parts[peer];
      else
        combine(operation, type, parts.front(), parts[peer]);
    }
    storeAt(target, parts.front());
    return true;
  };
  return member->perform([=] {
    enqueue(member, stream, [=] {
      return std::bind_front(attempt,
                             concat("collective", member->collectives++));
    });
  });
}

struct Message {
  bool attempt() {
    if (isDone)
      return true;
    if (isSend) {
      if (!std::exchange(isPosted, true))
        member->post(subject, peer, signature, bytesAt(address, bytes));
      isDone = !fs::exists(member->fileOf(subject, member->rank, peer));
    } else if (auto data = member->take(subject, peer, signature)) {
      storeAt(address, *data);
      isDone = true;
    }
    return isDone;
  }

  std::shared_ptr<Member> member;
  CUstream stream;
  bool isSend;
  int peer;
  uint64_t address, bytes;
  std::string signature, subject;
  bool isPosted = false, isDone = false;
};

int groupDepth = 0;
std::vector<Message> group;

/// The messages of a group move together; any others, one after another.
ncclResult_t startGroup() {
  std::vector<Message> messages = std::exchange(group, {});
  if (messages.empty())
    return ncclSuccess;
  std::shared_ptr<Member> member = messages.front().member;
  CUstream stream = messages.front().stream;
  for (const Message &message : messages)
    require(message.member == member && message.stream == stream,
            "a group of several communicators or streams is not emulated");
  auto start = [=] {
    std::vector<Message> numbered = messages;
    for (Message &each : numbered)
      each.subject =
          concat("message",
                 (each.isSend ? member->sends : member->receives)[each.peer]++);
    return [numbered]() mutable {
      bool allDone = true;
      for (Message &message : numbered)
        allDone &= message.attempt();
      return allDone;
    };
  };
  return member->perform([=] {
    std::set<int> strangers;
    for (const Message &message : messages)
      if (member->connected.insert(message.peer).second)
        strangers.insert(message.peer);
    if (!strangers.empty()) {
      refuseInCapture("connecting two ranks");
      trace('S');
    }
    member->meet("connect", strangers, "");
    enqueue(member, stream, start);
  });
}

ncclResult_t addMessage(bool isSend, const void *buffer, size_t count,
                        ncclDataType_t type, int peer, ncclComm_t communicator,
                        CUstream stream) {
  return guarded(ncclInvalidArgument, [&] {
    Member &member = *communicator->member;
    require(peer >= 0 && peer < member.size, "there is no peer ", peer);
    group.push_back(
        {communicator->member, stream, isSend, peer,
         checked(buffer, count, type), count * widthOf(type),
         concat("a message of ", count, " elements of type ", type)});
    return groupDepth == 0 ? startGroup() : ncclSuccess;
  });
}

} // namespace

ncclResult_t ncclAllReduce(const void *source, void *target, size_t count,
                           ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t communicator, cudaStream_t stream) {
  return guarded(ncclInvalidArgument, [&] {
    return startCollective(Collective::AllReduce, source, target, count, type,
                           operation, communicator, stream);
  });
}

ncclResult_t ncclAllGather(const void *source, void *target, size_t count,
                           ncclDataType_t type, ncclComm_t communicator,
                           cudaStream_t stream) {
  return guarded(ncclInvalidArgument, [&] {
    return startCollective(Collective::AllGather, source, target, count, type,
                           ncclSum, communicator, stream);
  });
}

ncclResult_t ncclReduceScatter(const void *source, void *target, size_t count,
                               ncclDataType_t type, ncclRedOp_t operation,
                               ncclComm_t communicator, cudaStream_t stream) {
  return guarded(ncclInvalidArgument, [&] {
    return startCollective(Collective::ReduceScatter, source, target, count,
                           type, operation, communicator, stream);
  });
}

ncclResult_t ncclSend(const void *buffer, size_t count, ncclDataType_t type,
                      int peer, ncclComm_t communicator, cudaStream_t stream) {
  return addMessage(true, buffer, count, type, peer, communicator, stream);
}

ncclResult_t ncclRecv(void *buffer, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return addMessage(false, buffer, count, type, peer, communicator, stream);
}

ncclResult_t ncclGroupStart() {
  ++groupDepth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return guarded(ncclInvalidUsage, [] {
    require(groupDepth > 0, "the end of no group");
    return --groupDepth == 0 ? startGroup() : ncclSuccess;
  });
}

// NOLINTEND(readability-identifier-naming)
