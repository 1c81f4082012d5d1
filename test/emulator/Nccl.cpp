// The double of NCCL. Messages between processes are files in the temporary
// folder. Nothing is buffered: a send holds its stream until it is received,
// and a collective until every member has started it. Where the members
// disagree, and NCCL would hang or give wrong sums, this reports an
// asynchronous error.

#include "Floats.h"
#include "Machine.h"

#include <nccl.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <random>
#include <set>
#include <unistd.h>

using namespace emulator;
namespace fs = std::filesystem;

namespace {

std::string lastError;

struct Member {
  fs::path fileOf(const std::string &subject, int from, int to) const {
    return concat(prefix, "-", subject, "-", from, "-", to);
  }

  void post(const std::string &subject, int to, const std::string &signature,
            std::string_view data) const {
    fs::path file = fileOf(subject, rank, to), part = file.string() + ".part";
    std::ofstream(part, std::ios::binary) << signature << '\n' << data;
    fs::rename(part, file);
  }

  /// None if it has not come, or if its sender meant something else.
  std::optional<std::string> take(const std::string &subject, int from,
                                  const std::string &signature) {
    std::ifstream file(fileOf(subject, from, rank), std::ios::binary);
    std::string theirs;
    if (!std::getline(file, theirs))
      return std::nullopt;
    if (theirs != signature) {
      lastError = concat("rank ", rank, " started ", signature, ", but rank ",
                         from, " started ", theirs);
      state = ncclInvalidUsage;
      return std::nullopt;
    }
    std::ostringstream data;
    data << file.rdbuf();
    fs::remove(fileOf(subject, from, rank));
    return data.str();
  }

  /// Holds the host until these peers have called it too.
  std::vector<std::string> meet(const std::string &subject,
                                const std::set<int> &peers,
                                const std::string &data) {
    std::string signature = concat("a group of ", size);
    for (int peer : peers)
      post(subject, peer, signature, data);
    std::vector<std::string> answers;
    for (int peer : peers) {
      std::optional<std::string> answer;
      for (int tries = 0; !(answer = take(subject, peer, signature)); ++tries) {
        require(state == ncclSuccess, lastError);
        require(tries < 120'000, "rank ", peer, " never came to ", subject);
        usleep(1000);
      }
      answers.push_back(*answer);
    }
    return answers;
  }

  std::set<int> everyone() const {
    std::set<int> all;
    for (int peer = 0; peer < size; ++peer)
      all.insert(peer);
    return all;
  }

  std::string prefix;
  int rank, size;
  ncclResult_t state = ncclSuccess;
  bool isAborted = false;
  int collectives = 0, unfinished = 0;
  /// By peer.
  std::map<int, int> sends, receives;
  std::set<int> connected;
};

} // namespace

// NOLINTBEGIN(readability-identifier-naming)

struct ncclComm {
  std::shared_ptr<Member> member;
};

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

void enqueue(const std::shared_ptr<Member> &member, CUstream stream,
             std::function<bool()> attempt) {
  trace('N');
  while (settings().fault == "full-queue")
    pause();
  ++member->unfinished;
  machine().enqueue(stream, {[member, attempt = std::move(attempt)] {
                      if (!member->isAborted && !attempt())
                        return false;
                      --member->unfinished;
                      return true;
                    }});
}

enum class Collective : uint8_t { AllReduce, AllGather, ReduceScatter };

void startCollective(Collective kind, const void *from, void *to, size_t count,
                     ncclDataType_t type, ncclRedOp_t operation,
                     ncclComm_t communicator, CUstream stream) {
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

  std::string subject = concat("collective", member->collectives++);
  std::string signature = concat(
      gathers ? "an all-gather"
              : (scatters ? "a reduce-scatter" : "an all-reduce"),
      " of ", count, " elements of type ", type, " by operation ", operation);
  std::vector<std::string> parts;
  enqueue(member, stream, [=, isPosted = false]() mutable {
    if (member->rank == 1 && settings().fault == "network-error") {
      lastError = "the emulated network has failed";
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
  std::string subject, signature;
  bool isPosted = false, isDone = false;
};

int groupDepth = 0;
std::vector<Message> group;

/// The messages of a group move together; any others, one after another.
void startGroup() {
  std::vector<Message> messages = std::exchange(group, {});
  if (messages.empty())
    return;
  std::shared_ptr<Member> member = messages.front().member;
  CUstream stream = messages.front().stream;
  std::set<int> strangers;
  for (const Message &message : messages) {
    require(message.member == member && message.stream == stream,
            "a group of several communicators or streams is not emulated");
    if (member->connected.insert(message.peer).second)
      strangers.insert(message.peer);
  }
  if (!strangers.empty())
    trace('S');
  member->meet("connect", strangers, "");
  enqueue(member, stream, [messages = std::move(messages)]() mutable {
    bool allDone = true;
    for (Message &message : messages)
      allDone &= message.attempt();
    return allDone;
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
         concat("message", (isSend ? member.sends : member.receives)[peer]++),
         concat("a message of ", count, " elements of type ", type)});
    if (groupDepth == 0)
      startGroup();
  });
}

} // namespace

const char *ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a "
                                     "network error"
                                   : "refused by the emulator";
}

const char *ncclGetLastError(ncclComm_t) { return lastError.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  std::snprintf(id->internal, sizeof(id->internal), "emulated-nccl-%d-%u",
                getpid(), std::random_device()());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *communicator, int size,
                              ncclUniqueId id, int rank) {
  return guarded(ncclInvalidUsage, [&] {
    require(std::string_view(id.internal).starts_with("emulated-nccl-"),
            "an id did not come from ncclGetUniqueId");
    require(rank >= 0 && rank < size, "rank ", rank, " of ", size);
    auto member = std::make_shared<Member>(
        (fs::temp_directory_path() / id.internal).string(), rank, size);
    std::vector<std::string> gpus =
        member->meet("start", member->everyone(), concat(machine().gpu()));
    require(std::ssize(std::set(gpus.begin(), gpus.end())) == size,
            "two ranks of a communicator have the same GPU");
    *communicator = new ncclComm{member};
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  return guarded(ncclInvalidUsage, [&] {
    std::unique_ptr<ncclComm> owned(communicator);
    require(owned->member->unfinished == 0,
            "a communicator is destroyed with transfers under way");
    owned->member->meet("end", owned->member->everyone(), "");
  });
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  trace('X');
  communicator->member->isAborted = true;
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator,
                                   ncclResult_t *state) {
  *state = communicator->member->state;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *source, void *target, size_t count,
                           ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t communicator, cudaStream_t stream) {
  return guarded(ncclInvalidArgument, [&] {
    startCollective(Collective::AllReduce, source, target, count, type,
                    operation, communicator, stream);
  });
}

ncclResult_t ncclAllGather(const void *source, void *target, size_t count,
                           ncclDataType_t type, ncclComm_t communicator,
                           cudaStream_t stream) {
  return guarded(ncclInvalidArgument, [&] {
    startCollective(Collective::AllGather, source, target, count, type, ncclSum,
                    communicator, stream);
  });
}

ncclResult_t ncclReduceScatter(const void *source, void *target, size_t count,
                               ncclDataType_t type, ncclRedOp_t operation,
                               ncclComm_t communicator, cudaStream_t stream) {
  return guarded(ncclInvalidArgument, [&] {
    startCollective(Collective::ReduceScatter, source, target, count, type,
                    operation, communicator, stream);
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
    if (--groupDepth == 0)
      startGroup();
  });
}

// NOLINTEND(readability-identifier-naming)
