// Writing a checkpoint.

#include "Checkpoint/Checkpoints.h"
#include "Checkpoint/Frozen.h"
#include "Support/Checksum.h"
#include "Support/Messages.h"
#include "Weights/Part.h"

#include <unistd.h>

namespace epl::runtime {
namespace {

/// Where each part goes follows from the program, so every rank knows it.
CheckpointManifest layOut(const Program &program,
                          const std::map<std::string, std::string> &leftOut) {
  CheckpointManifest manifest;
  std::map<int, size_t> fileOfRank;
  for (int stage = 0; stage < std::ssize(program.stages); ++stage) {
    for (const StateTensor &tensor : program.stages[stage].state) {
      if (leftOut.contains(tensor.name))
        continue;
      // What several stages hold, they hold alike.
      auto [entry, isNew] = manifest.entries.insert({tensor.name, {tensor}});
      if (!isNew)
        continue;
      for (Place holder : firstHolders(program, stage, tensor)) {
        int rank = program.rankAt(holder);
        if (fileOfRank.try_emplace(rank, manifest.files.size()).second)
          manifest.files.push_back({rank});
        int64_t &bytes = manifest.files[fileOfRank[rank]].bytes;
        // A checkpoint numbers the flat shards, whoever held them.
        holder.replica = tensor.flatShardOf(holder.replica);
        entry->second.parts.push_back({holder, fileOfRank[rank], bytes});
        bytes += tensor.heldElements() * byteWidth(tensor.type);
      }
    }
  }
  return manifest;
}

/// Returns the file's checksum.
uint32_t writeParts(const CheckpointManifest &manifest, int rank,
                    Device &device, const std::string &path) {
  std::multimap<int64_t, const StateTensor *> byOffset;
  for (const auto &[name, entry] : manifest.entries)
    for (const CheckpointManifest::Part &part : entry.parts)
      if (manifest.files[part.file].rank == rank)
        byOffset.emplace(part.offset, &entry.tensor);
  if (byOffset.empty())
    return 0;

  OutputFile file(path);
  std::vector<std::byte> buffer(1 << 20);
  uint32_t checksum = 0;
  for (auto [offset, tensor] : byOffset) {
    int64_t bytes = tensor->heldElements() * byteWidth(tensor->type);
    for (int64_t done = 0; done < bytes; done += std::ssize(buffer)) {
      std::span piece =
          std::span(buffer).first(std::min(std::ssize(buffer), bytes - done));
      device.read(tensor->offset + done, piece);
      checksum = crc32c(piece, checksum);
      file.write(offset + done, piece);
    }
  }
  file.commit();
  return checksum;
}

} // namespace

Checkpoints::Checkpoints(const Program &program, Network &network,
                         const std::string &path, bool isTraining)
    : program(program), network(network), place(path), isTraining(isTraining) {
  if (!isTraining)
    return;
  network.onFirstRank([&] { place.acquire(); });
  if (network.spansHosts())
    checkHostsShareFolder();
}

void Checkpoints::checkHostsShareFolder() {
  std::string mark = network
                         .gather(concat(place.path(), "/.shared-", getpid(),
                                        "-", time(nullptr)))
                         .front();
  network.onFirstRank([&] { OutputFile(mark).commit(); });
  std::vector<std::string> answers =
      network.gather(access(mark.c_str(), F_OK) == 0 ? "seen" : "");
  if (network.rank() == 0)
    unlink(mark.c_str());
  for (int rank = 0; rank < std::ssize(answers); ++rank)
    if (answers[rank].empty())
      fail(quote(place.path()), " on host ", quote(network.hostOf(rank)),
           " is not the folder that it is on host ", quote(network.hostOf(0)),
           "; --checkpoint-dir must be on a file system that all hosts share");
}

void Checkpoints::noteFrozenWeights(Device &device) {
  leftOut = digestFrozenWeights(program, device, network);
  if (startingDigests.empty())
    startingDigests = leftOut;
  std::erase_if(leftOut, [&](const auto &entry) {
    return startingDigests.at(entry.first) != entry.second;
  });
}

void Checkpoints::save(Device &device, const TrainingPoint &point,
                       int64_t keep) {
  CheckpointManifest manifest = layOut(program, leftOut);
  manifest.point = point;
  for (const auto &[name, digest] : leftOut)
    manifest.point.settings[settingOfFrozen(name)] = digest;
  manifest.leavesOutWeights = !leftOut.empty();
  // Until then no rank may fail alone: its own draft would stay behind.
  std::string problem;
  auto attempt = [&](auto action) {
    if (problem.empty())
      problem = network.firstError(action);
  };
  bool isFirst = network.rank() == 0;
  attempt([&] {
    if (isFirst)
      place.beginDraft();
  });
  uint32_t checksum = 0;
  attempt([&] {
    checksum =
        writeParts(manifest, network.rank(), device,
                   CheckpointFolder::partsIn(place.draft(), network.rank()));
  });
  std::vector<std::string> checksums = network.gather(concat(checksum));
  for (CheckpointManifest::File &file : manifest.files)
    file.checksum = std::stoul(checksums[file.rank]);
  attempt([&] {
    if (!isFirst)
      return;
    OutputFile file(CheckpointFolder::manifestIn(place.draft()));
    file.write(0, bytesOf(manifest.serialize()));
    file.commit();
    place.commitDraft(point.step);
  });
  network.onFirstRank([&] {
    if (problem.empty())
      return place.keepNewest(keep);
    place.discardDraft();
    fail("the checkpoint of step ", point.step, " was not saved: ", problem,
         place.steps().empty() ? "" : "; the earlier ones are unchanged");
  });
}

} // namespace epl::runtime
