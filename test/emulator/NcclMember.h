// One rank of an emulated NCCL communicator. Its messages to other processes
// are files in the temporary folder.

#ifndef EPL_TEST_EMULATOR_NCCLMEMBER_H
#define EPL_TEST_EMULATOR_NCCLMEMBER_H

#include "Machine.h"

#include <nccl.h>

#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <unistd.h>

namespace emulator {

inline std::string lastNcclError;

struct Member {
  std::filesystem::path fileOf(const std::string &subject, int from,
                               int to) const {
    return concat(prefix, "-", subject, "-", from, "-", to);
  }

  void post(const std::string &subject, int to, const std::string &signature,
            std::string_view data) const {
    std::filesystem::path file = fileOf(subject, rank, to),
                          part = file.string() + ".part";
    std::ofstream(part, std::ios::binary) << signature << '\n' << data;
    std::filesystem::rename(part, file);
  }

  /// None if it has not come, or if its sender meant something else.
  std::optional<std::string> take(const std::string &subject, int from,
                                  const std::string &signature) {
    std::ifstream file(fileOf(subject, from, rank), std::ios::binary);
    std::string theirs;
    if (!std::getline(file, theirs))
      return std::nullopt;
    if (theirs != signature) {
      lastNcclError = concat("rank ", rank, " started ", signature,
                             ", but rank ", from, " started ", theirs);
      state = ncclInvalidUsage;
      return std::nullopt;
    }
    std::ostringstream data;
    data << file.rdbuf();
    std::filesystem::remove(fileOf(subject, from, rank));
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
        require(state == ncclSuccess, lastNcclError);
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

  /// Does the work of a call: now, or else once the caller has polled.
  ncclResult_t perform(std::function<void()> work) {
    require(!pending, "a call on a communicator that is still in progress");
    if (isBlocking) {
      work();
      return ncclSuccess;
    }
    pending = std::move(work);
    polls = 3;
    return ncclInProgress;
  }

  std::string prefix;
  int rank, size;
  ncclResult_t state = ncclSuccess;
  bool isAborted = false, isBlocking = true, isFinalized = false;
  int64_t bufferBytes = 0;
  /// What a call that did not block has left to do, and after how many polls.
  std::function<void()> pending;
  int polls = 0;
  /// Each graph that has captured one of its transfers holds a copy.
  std::shared_ptr<int> inGraphs = std::make_shared<int>();
  int collectives = 0, unfinished = 0;
  /// By peer.
  std::map<int, int> sends, receives;
  std::set<int> connected;
};

} // namespace emulator

struct ncclComm { // NOLINT(readability-identifier-naming)
  std::shared_ptr<emulator::Member> member;
};

#endif // EPL_TEST_EMULATOR_NCCLMEMBER_H
