// Emulates how NCCL's communicators start, end and report errors.

#include "NcclMember.h"

#include <random>

using namespace emulator;

/// For each of a communicator's channels, of which it has 32 unless it is
/// limited.
constexpr int64_t channelBytes = 32 << 20;

static void release(ncclComm_t communicator) {
  std::unique_ptr<ncclComm> owned(communicator);
  machine().reserve(-owned->member->bufferBytes);
  require(owned->member->inGraphs.use_count() == 1,
          "a communicator cannot end while a graph holds its transfers");
}

static void finalize(Member &member) {
  require(member.unfinished == 0,
          "a communicator is ended with transfers under way");
  member.meet("end", member.everyone(), "");
  member.isFinalized = true;
}

// NOLINTBEGIN(readability-identifier-naming)

const char *ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a "
                                     "network error"
                                   : "refused by the emulator";
}

const char *ncclGetLastError(ncclComm_t) { return lastNcclError.c_str(); }

ncclResult_t ncclGetVersion(int *version) {
  *version = std::stoi(variable("EMULATED_NCCL", "22809"));
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  std::snprintf(id->internal, sizeof(id->internal), "emulated-nccl-%d-%u",
                getpid(), std::random_device()());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *communicator, int size,
                                    ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  return guarded(ncclInvalidUsage, [&] {
    require(std::string_view(id.internal).starts_with("emulated-nccl-"),
            "an id did not come from ncclGetUniqueId");
    require(rank >= 0 && rank < size, "rank ", rank, " of ", size);
    ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
    require(config->magic == initial.magic,
            "a config did not start from NCCL_CONFIG_INITIALIZER");
    *communicator = new ncclComm{std::make_shared<Member>(
        (std::filesystem::temp_directory_path() / id.internal).string(), rank,
        size)};
    Member &member = *(*communicator)->member;
    member.isBlocking = config->blocking != 0;
    int channels = config->maxCTAs == initial.maxCTAs ? 32 : config->maxCTAs;
    return member.perform([&member, channels] {
      std::vector<std::string> gpus = member.meet(
          "start", member.everyone(),
          concat(variable("NCCL_HOSTID", ""), " ", machine().gpu()));
      require(std::ssize(std::set(gpus.begin(), gpus.end())) == member.size,
              "two ranks of a communicator have the same GPU");
      machine().reserve(channels * channelBytes);
      member.bufferBytes = channels * channelBytes;
    });
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t communicator) {
  return guarded(ncclInvalidUsage, [&] {
    Member &member = *communicator->member;
    return member.perform([&member] { finalize(member); });
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  return guarded(ncclInvalidUsage, [&] {
    Member &member = *communicator->member;
    require(member.isBlocking || member.isFinalized,
            "a non-blocking communicator is destroyed before it is finalized");
    if (!member.isFinalized)
      finalize(member);
    release(communicator);
  });
}

// Several threads may abort at once, so this leaves the machine alone.
ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  trace('X');
  communicator->member->isAborted = true;
  communicator->member->pending = nullptr;
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator,
                                   ncclResult_t *state) {
  Member &member = *communicator->member;
  if (member.pending && --member.polls == 0)
    member.state = guarded(ncclInvalidUsage, std::exchange(member.pending, {}));
  *state = member.pending ? ncclInProgress : member.state;
  return ncclSuccess;
}

// NOLINTEND(readability-identifier-naming)
