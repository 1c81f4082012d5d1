// Finding the newest whole checkpoint, and loading it under any layout.

#include "Checkpoint/Checkpoints.h"
#include "Checkpoint/Frozen.h"
#include "Support/Checksum.h"
#include "Support/Messages.h"
#include "Weights/Part.h"

#include <iterator>

namespace epl::runtime {
namespace {

using Role = StateTensor::Role;

constexpr int64_t largestManifest = 1 << 30;

/// Only layouts with loss scaling have such state.
bool isLossScaling(const StateTensor &tensor) {
  return tensor.role == Role::Optimizer && tensor.name.starts_with("amp.");
}

bool isLeftOut(const StateTensor &tensor, const CheckpointManifest &manifest) {
  return isFrozen(tensor) && !manifest.entries.contains(tensor.name) &&
         manifest.point.settings.contains(settingOfFrozen(tensor.name));
}

std::string describeType(const StateTensor &tensor) {
  return concat(nameOf(tensor.type), " ", toString(tensor.wholeShape()));
}

void verify(const CheckpointManifest::File &expected, const InputFile &file) {
  const std::string &path = file.path();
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
  PartLoader(const CheckpointManifest &manifest,
             const std::vector<InputFile> &files)
      : manifest(manifest), files(files) {}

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
    Stretch stretch(saved, runs, buffer);
    files[part.file].read(part.offset + stretch.offset, stretch.bytes);
    stretch.copyTo(piece, first);
  }

  const CheckpointManifest &manifest;
  const std::vector<InputFile> &files;
  std::vector<std::byte> piece;
  std::vector<std::byte> buffer;
};

} // namespace

bool Checkpoints::needs(const StateTensor &tensor) const {
  return isTraining || tensor.role != Role::Optimizer;
}

void Checkpoints::checkSameModel(const Opened &checkpoint,
                                 const std::set<std::string> &replaced) const {
  const CheckpointManifest &manifest = checkpoint.manifest;
  auto refuse = [&](const auto &...parts) {
    fail(quote(checkpoint.path),
         " is a checkpoint of another model or optimizer: ", parts...,
         "; name another --checkpoint-dir");
  };
  std::set<std::string> known;
  for (const Stage &stage : program.stages) {
    for (const StateTensor &tensor : stage.state) {
      known.insert(tensor.name);
      auto saved = manifest.entries.find(tensor.name);
      if (!needs(tensor) || replaced.contains(tensor.name) ||
          (saved == manifest.entries.end() &&
           (isLossScaling(tensor) || isLeftOut(tensor, manifest))))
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

void Checkpoints::checkSameFrozen(const Opened &checkpoint) const {
  const CheckpointManifest &manifest = checkpoint.manifest;
  for (const auto &[setting, digest] : manifest.point.settings) {
    if (!setting.starts_with(settingOfFrozen("")))
      continue;
    std::string name = setting.substr(settingOfFrozen("").size());
    auto own = startingDigests.find(name);
    if (!manifest.entries.contains(name) &&
        (own == startingDigests.end() || own->second != digest))
      fail(quote(checkpoint.path), " was trained with another frozen weight ",
           quote(name),
           "; start from the same weights as then, or name another "
           "--checkpoint-dir");
  }
}

// A constant that the model writes to has other values in the checkpoint than
// in the export, so the exports are compared with each other.
std::set<std::string>
Checkpoints::findReplaced(const CheckpointManifest &manifest,
                          const ExportedConstants &constants) const {
  std::map<std::string, std::string> checksums = constants.checksums();
  std::set<std::string> replaced;
  for (const Stage &stage : program.stages) {
    for (const StateTensor &tensor : stage.state) {
      if (!checksums.contains(tensor.name))
        continue;
      auto saved = manifest.entries.find(tensor.name);
      auto source =
          manifest.point.settings.find(settingOfConstant(tensor.name));
      if (saved == manifest.entries.end() ||
          describeType(saved->second.tensor) != describeType(tensor) ||
          (source != manifest.point.settings.end() &&
           source->second != checksums[tensor.name]))
        replaced.insert(tensor.name);
    }
  }
  return replaced;
}

std::string Checkpoints::open(Opened &checkpoint) {
  const std::string &path = checkpoint.path;
  CheckpointManifest &manifest = checkpoint.manifest;
  std::vector<InputFile> &files = checkpoint.files;
  std::string manifestPath = CheckpointFolder::manifestIn(path);
  std::string bytes;
  std::string damage = network.firstError([&] {
    InputFile file(manifestPath);
    if (file.size() <= largestManifest)
      bytes = file.readText(0, file.size());
  });
  if (!damage.empty())
    return damage;
  std::optional parsed = CheckpointManifest::parse(bytes, manifestPath);
  return network.firstError([&] {
    if (!parsed)
      fail("the checksum of ", quote(manifestPath), " is wrong");
    manifest = std::move(*parsed);
    for (const CheckpointManifest::File &file : manifest.files)
      files.emplace_back(CheckpointFolder::partsIn(path, file.rank));
    for (size_t i = network.rank(); i < files.size(); i += network.size())
      verify(manifest.files[i], files[i]);
  });
}

std::vector<int64_t> Checkpoints::listSteps() {
  std::string listed;
  network.onFirstRank([&] {
    for (int64_t step : place.steps())
      listed += concat(step, " ");
  });
  std::istringstream text(network.gather(listed).front());
  return {std::istream_iterator<int64_t>(text), {}};
}

std::optional<Checkpoints::Opened> Checkpoints::openNewest() {
  std::optional<Opened> whole;
  std::map<int64_t, std::string, std::greater<>> damaged;
  // A job that trains meanwhile may remove the one that was the newest. It has
  // then written a newer one.
  for (std::vector<int64_t> steps = listSteps(); !whole;) {
    auto step = std::ranges::find_if(
        steps, [&](int64_t each) { return !damaged.contains(each); });
    if (step == steps.end())
      break;
    int64_t tried = *step;
    Opened checkpoint{place.pathOf(tried)};
    if (std::string damage = open(checkpoint); damage.empty())
      whole = std::move(checkpoint);
    else if (steps = listSteps(); std::ranges::count(steps, tried) > 0)
      damaged[tried] = damage;
  }
  if (!whole && !damaged.empty())
    fail(quote(place.path()),
         " has no whole checkpoint: ", damaged.begin()->second,
         "; to start anew, name another folder");
  if (whole)
    whole->damaged.assign(damaged.begin(), damaged.end());
  return whole;
}

std::optional<TrainingPoint>
Checkpoints::restore(Device &device,
                     const std::optional<ExportedConstants> &constants,
                     const StateLoader *starting) {
  std::optional<Opened> checkpoint = openNewest();
  if (!checkpoint)
    return std::nullopt;
  const CheckpointManifest &manifest = checkpoint->manifest;
  std::set<std::string> replaced;
  if (constants)
    replaced = findReplaced(manifest, *constants);
  checkSameModel(*checkpoint, replaced);
  if (starting != nullptr && hasFrozenWeights(program)) {
    starting->load(device, manifest.point.seed, network.place());
    noteFrozenWeights(device);
  }
  checkSameFrozen(*checkpoint);
  network.onFirstRank([&] {
    for (const auto &[step, damage] : checkpoint->damaged)
      printNote(concat("the checkpoint of step ", step, " is damaged: ", damage,
                       isTraining ? "; it is now " + quote(place.setAside(step))
                                  : ""));
    if (!replaced.empty())
      printNote("since the checkpoint, constants have changed, and come from "
                "--weights: " +
                quoteList({replaced.begin(), replaced.end()}));
  });

  const Stage &stage = program.stages[network.place().stage];
  loadConstantBlocks(stage, device);
  PartLoader loader(manifest, checkpoint->files);
  for (const StateTensor &tensor : stage.state) {
    if (replaced.contains(tensor.name))
      constants->load(tensor, network.place(), device);
    else if (needs(tensor) && manifest.entries.contains(tensor.name))
      loader.load(tensor, network.place(), device);
    else if (!isLeftOut(tensor, manifest))
      initialize(tensor, network.place(), manifest.point.seed, device);
  }
  if (std::ranges::any_of(startingDigests, [&](const auto &entry) {
        return manifest.entries.contains(entry.first);
      }))
    noteFrozenWeights(device);
  return manifest.point;
}

} // namespace epl::runtime
