// Finding the newest whole checkpoint, and loading it under any layout.

#include "Checkpoint/Checkpoints.h"
#include "Support/Checksum.h"
#include "Support/Messages.h"
#include "Weights/Part.h"
#include "Weights/State.h"

#include <set>

namespace epl::runtime {
namespace {

using Role = StateTensor::Role;

constexpr int64_t largestManifest = 1 << 30;

/// Only layouts with loss scaling have such state.
bool isLossScaling(const StateTensor &tensor) {
  return tensor.role == Role::Optimizer && tensor.name.starts_with("amp.");
}

std::string describeType(const StateTensor &tensor) {
  return concat(nameOf(tensor.type), " ", toString(tensor.wholeShape()));
}

void verify(const CheckpointManifest::File &expected, const std::string &path) {
  InputFile file(path);
  if (file.size() != expected.bytes)
    fail(quote(path), " has ", counted(file.size(), "byte"), ", not ",
         expected.bytes);
  std::vector<std::byte> buffer(1 << 20);
  uint32_t checksum = 0;
  for (int64_t done = 0; done < file.size(); done += std::ssize(buffer)) {
    std::span piece = std::span(buffer).first(
        std::min(std::ssize(buffer), file.size() - done));
    file.read(done, piece);
    checksum = crc32c(piece, checksum);
  }
  if (checksum != expected.checksum)
    fail("the checksum of ", quote(path), " is wrong");
}

class PartLoader {
public:
  PartLoader(const CheckpointManifest &manifest, std::string path)
      : manifest(manifest), path(std::move(path)) {}

  void load(const StateTensor &tensor, Place place, Device &device) {
    const CheckpointManifest::Entry &entry = manifest.entries.at(tensor.name);
    int64_t width = byteWidth(tensor.type);
    piece.resize(pieceElements * width);
    forEachPiece(tensor, place, [&](const std::vector<Run> &runs) {
      int64_t first = runs.front().inWhole / pieceElements * pieceElements;
      for (const CheckpointManifest::Part &part : entry.parts)
        addToPiece(entry.tensor, part, first);
      for (const Run &run : runs)
        device.write(tensor.offset + run.inPart * width,
                     std::span(piece).subspan((run.inWhole - first) * width,
                                              run.count * width));
    });
  }

private:
  void addToPiece(const StateTensor &saved,
                  const CheckpointManifest::Part &part, int64_t first) {
    std::vector<Run> runs = runsInPiece(saved, part.place, first);
    if (runs.empty())
      return;
    auto file = files.find(part.file);
    if (file == files.end())
      file = files
                 .emplace(part.file, CheckpointFolder::partsIn(
                                         path, manifest.files[part.file].rank))
                 .first;
    Stretch stretch(saved, runs, buffer);
    file->second.read(part.offset + stretch.offset, stretch.bytes);
    stretch.copyTo(piece, first);
  }

  const CheckpointManifest &manifest;
  std::string path;
  std::map<size_t, InputFile> files;
  std::vector<std::byte> piece;
  std::vector<std::byte> buffer;
};

} // namespace

bool Checkpoints::needs(const StateTensor &tensor) const {
  return isTraining || tensor.role != Role::Optimizer;
}

void Checkpoints::checkSameModel(const CheckpointManifest &manifest,
                                 const std::string &path) const {
  auto refuse = [&](const auto &...parts) {
    fail(quote(path),
         " is a checkpoint of another model or optimizer: ", parts...,
         "; name another --checkpoint-dir");
  };
  std::set<std::string> known;
  for (const Stage &stage : program.stages) {
    for (const StateTensor &tensor : stage.state) {
      known.insert(tensor.name);
      auto saved = manifest.entries.find(tensor.name);
      if (!needs(tensor) ||
          (saved == manifest.entries.end() && isLossScaling(tensor)))
        continue;
      if (saved == manifest.entries.end())
        refuse("it lacks ", quote(tensor.name));
      if (describeType(saved->second.tensor) != describeType(tensor))
        refuse("its ", quote(tensor.name), " is ",
               describeType(saved->second.tensor), ", and this model's is ",
               describeType(tensor));
    }
  }
  for (const auto &[name, entry] : manifest.entries)
    if (!known.contains(name) && needs(entry.tensor) &&
        entry.tensor.role != Role::Constant && !isLossScaling(entry.tensor))
      refuse("this model has no ", quote(name));
}

std::string Checkpoints::findDamage(const std::string &path,
                                    CheckpointManifest &manifest) {
  std::string manifestPath = CheckpointFolder::manifestIn(path);
  std::string bytes;
  std::string damage = network.firstError([&] {
    InputFile file(manifestPath);
    if (file.size() <= largestManifest)
      bytes = file.readText(0, file.size());
  });
  if (damage.empty()) {
    std::optional parsed = CheckpointManifest::parse(bytes, manifestPath);
    damage = network.firstError([&] {
      if (!parsed)
        fail("the checksum of ", quote(manifestPath), " is wrong");
      manifest = std::move(*parsed);
    });
  }
  if (!damage.empty())
    return damage;
  checkSameModel(manifest, path);
  return network.firstError([&] {
    for (size_t i = network.rank(); i < manifest.files.size();
         i += network.size())
      verify(manifest.files[i],
             CheckpointFolder::partsIn(path, manifest.files[i].rank));
  });
}

std::optional<TrainingPoint> Checkpoints::restore(Device &device) {
  std::string listed;
  network.onFirstRank([&] {
    for (int64_t step : place.steps())
      listed += concat(step, " ");
  });
  std::istringstream steps(network.gather(listed).front());

  CheckpointManifest manifest;
  std::vector<std::pair<int64_t, std::string>> damaged;
  std::string path;
  for (int64_t step = 0; path.empty() && steps >> step;) {
    if (std::string damage = findDamage(place.pathOf(step), manifest);
        damage.empty())
      path = place.pathOf(step);
    else
      damaged.emplace_back(step, damage);
  }
  if (path.empty() && damaged.empty())
    return std::nullopt;
  if (path.empty())
    fail(quote(place.path()),
         " has no whole checkpoint: ", damaged.front().second,
         "; to start anew, name another folder");
  network.onFirstRank([&] {
    for (const auto &[step, damage] : damaged)
      printNote(concat("the checkpoint of step ", step, " is damaged: ", damage,
                       isTraining ? "; it is now " + quote(place.setAside(step))
                                  : ""));
  });

  const Stage &stage = program.stages[network.place().stage];
  loadConstantBlocks(stage, device);
  PartLoader loader(manifest, path);
  for (const StateTensor &tensor : stage.state) {
    if (needs(tensor) && manifest.entries.contains(tensor.name))
      loader.load(tensor, network.place(), device);
    else
      initialize(tensor, network.place(), manifest.point.seed, device);
  }
  return manifest.point;
}

} // namespace epl::runtime
