// Where the model's state comes from.

#include "Weights/State.h"

#include "Support/Checksum.h"
#include "Support/Messages.h"
#include "Support/Threads.h"
#include "Weights/Part.h"
#include "epl/Support/Random.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <numbers>
#include <set>

namespace epl::runtime {
namespace {

using Role = StateTensor::Role;

double initialValue(const Initializer &initializer, uint64_t key,
                    uint64_t index) {
  auto [kind, a, b] = initializer;
  if (kind == Initializer::Kind::Uniform)
    return a + (b - a) * random::uniformAt(key, index);
  // Box and Muller's transform.
  float radius =
      std::sqrt(-2 * std::log(1 - random::uniformAt(key, 2 * index)));
  float angle =
      2 * std::numbers::pi_v<float> * random::uniformAt(key, 2 * index + 1);
  return a + b * radius * std::cos(angle);
}

void copyFromFile(const StateTensor &tensor, Place place,
                  const SafetensorsReader &file,
                  const std::vector<std::string> &names, Device &device) {
  int64_t width = byteWidth(tensor.type);
  std::vector<std::byte> piece;
  std::vector<std::byte> tied;
  forEachPiece(tensor, place, [&](const std::vector<Run> &runs) {
    // One read across the gaps costs less than one for each short run.
    int64_t first = runs.front().inWhole;
    int64_t count = runs.back().inWhole + runs.back().count - first;
    auto read = [&](const std::string &name, std::vector<std::byte> &target) {
      target.resize(count * width);
      if (auto lost = file.read(*file.find(name), first, count, tensor.type,
                                target.data()))
        fail(quote(file.path()), ": ", quote(name), ", element ", lost->index,
             ": the value ", lost->text, " does not fit the model's type ",
             nameOf(tensor.type));
    };
    read(names.front(), piece);
    for (const std::string &alias : std::span(names).subspan(1)) {
      read(alias, tied);
      if (std::memcmp(tied.data(), piece.data(), piece.size()) != 0)
        fail(quote(file.path()), ": ", quote(names.front()), " and ",
             quote(alias), " differ, but the model ties them; keep only one");
    }
    for (const Run &run : runs)
      device.write(tensor.offset + run.inPart * width,
                   std::span(piece).subspan((run.inWhole - first) * width,
                                            run.count * width));
  });
}

void addOnce(std::vector<std::string> &names, const std::string &name) {
  if (std::ranges::find(names, name) == names.end())
    names.push_back(name);
}

std::map<std::string, std::string> spellingsIn(const SafetensorsReader &file,
                                               const WeightRules &rules) {
  std::map<std::string, std::string> spellings;
  for (const std::string &name : file.names()) {
    auto rule = std::ranges::find_if(rules.renames, [&](const auto &rename) {
      return name.starts_with(rename.first);
    });
    std::string renamed = rule == rules.renames.end()
                              ? name
                              : rule->second + name.substr(rule->first.size());
    if (auto [other, isNew] = spellings.emplace(renamed, name); !isNew)
      fail(quote(file.path()), ": --rename-weights gives both ",
           quote(other->second), " and ", quote(name), " the name ",
           quote(renamed));
  }
  return spellings;
}

std::string listAll(const std::vector<std::string> &names) {
  std::string text = concat("(", names.size(), ")");
  for (size_t i = 0; i < names.size(); ++i)
    text += (i == 0 ? ": " : ", ") + quote(names[i]);
  return text;
}

} // namespace

void loadConstantBlocks(const Stage &stage, Device &device) {
  for (const ConstantBlock &block : stage.constants)
    device.write(block.offset, std::span(block.data, block.bytes));
}

// A value depends on its index in the whole tensor, and so not on the layout.
void initialize(const StateTensor &tensor, Place place, uint64_t seed,
                Device &device) {
  const Initializer &initializer = tensor.initializer.value();
  uint64_t nameHash = 0;
  for (char letter : tensor.name)
    nameHash = random::mix64(nameHash + static_cast<unsigned char>(letter));
  uint64_t key = random::streamKey(seed, 0, nameHash);

  bool isConstant = initializer.kind == Initializer::Kind::Constant;
  int64_t width = byteWidth(tensor.type);
  int64_t longest = std::min(tensor.heldElements(), pieceElements);
  std::vector<double> values(longest, initializer.a);
  std::vector<std::byte> buffer(longest * width);
  auto convert = [&](int64_t count) {
    if (auto lost = convertElements(ElementType::F64,
                                    std::as_bytes(std::span(values)).data(),
                                    tensor.type, buffer.data(), count))
      fail("the initialiser of ", quote(tensor.name), " gives ", lost->text,
           ", which does not fit its type ", nameOf(tensor.type));
  };
  if (isConstant)
    convert(longest);
  forEachPiece(tensor, place, [&](const std::vector<Run> &runs) {
    pulse();
    for (const Run &run : runs) {
      if (!isConstant) {
#pragma omp parallel for if (run.count >= 1024)
        for (int64_t i = 0; i < run.count; ++i)
          values[i] = initialValue(initializer, key, run.inWhole + i);
        convert(run.count);
      }
      device.write(tensor.offset + run.inPart * width,
                   std::span(buffer).first(run.count * width));
    }
  });
}

ExportedConstants::ExportedConstants(
    const Program &program, const std::vector<std::string> &weightsPaths) {
  std::map<std::string, Shape> wanted;
  for (const Stage &stage : program.stages)
    for (const StateTensor &tensor : stage.state)
      if (tensor.role == Role::Constant)
        wanted.emplace(tensor.name, tensor.wholeShape());
  for (const std::string &path : weightsPaths) {
    if (std::error_code error;
        fileOf.size() == wanted.size() || !std::filesystem::exists(path, error))
      continue;
    usedPaths.push_back(path);
    auto file = std::make_shared<SafetensorsReader>(path);
    for (const auto &[name, shape] : wanted)
      if (const StoredTensor *stored = file->find(name);
          stored != nullptr && stored->shape == shape)
        fileOf.emplace(name, file);
  }
}

std::map<std::string, std::string> ExportedConstants::checksums() const {
  std::map<std::string, std::string> all;
  std::vector<std::byte> piece;
  for (const auto &[name, file] : fileOf) {
    const StoredTensor &stored = *file->find(name);
    int64_t total = elementCount(stored.shape);
    uint32_t checksum = 0;
    for (int64_t first = 0; first < total; first += pieceElements) {
      int64_t count = std::min(pieceElements, total - first);
      piece.resize(count * byteWidth(*stored.type));
      file->read(stored, first, count, *stored.type, piece.data());
      checksum = crc32c(piece, checksum);
    }
    all[name] = concat(checksum);
  }
  return all;
}

void ExportedConstants::load(const StateTensor &tensor, Place place,
                             Device &device) const {
  copyFromFile(tensor, place, *fileOf.at(tensor.name), {tensor.name}, device);
}

StateLoader::StateLoader(const Program &program,
                         const std::vector<std::string> &weightsPaths,
                         const WeightRules &rules)
    : program(program), files(weightsPaths.begin(), weightsPaths.end()),
      isPartial(rules.isPartial) {
  // An exported file, which comes last, has the model's names already.
  for (const SafetensorsReader &file : files)
    spellings.push_back(
        spellingsIn(file, spellings.empty() ? rules : WeightRules()));
  std::vector<std::string> missingWeights;
  std::vector<std::string> missingConstants;
  for (const Stage &stage : program.stages) {
    for (const StateTensor &tensor : stage.state) {
      auto [file, names] = sourceOf(tensor);
      bool isWeight = tensor.role == Role::Weight;
      if (names.empty() &&
          (!tensor.initializer || (isWeight && !files.empty() && !isPartial)))
        addOnce(isWeight ? missingWeights : missingConstants, tensor.name);
      for (const std::string &name : names)
        if (const Shape &shape = file->find(name)->shape;
            shape != tensor.wholeShape())
          fail(quote(file->path()), ": ", quote(name), " has shape ",
               toString(shape), ", but the model needs ",
               toString(tensor.wholeShape()));
    }
  }
  if (!missingWeights.empty() || !missingConstants.empty())
    failFor(missingWeights, missingConstants);
}

void StateLoader::failFor(const std::vector<std::string> &weights,
                          const std::vector<std::string> &constants) const {
  std::vector<std::string> missing = weights;
  missing.insert(missing.end(), constants.begin(), constants.end());
  if (files.empty())
    fail("the model has no initialiser for ", quoteList(missing),
         "; give its starting values with --weights");

  std::vector<std::string> paths;
  std::vector<std::string> unknown;
  for (size_t i = 0; i < files.size(); ++i) {
    paths.push_back(files[i].path());
    std::ranges::copy(ignoredNames(i), std::back_inserter(unknown));
  }
  bool isOne = files.size() == 1;
  std::string text = concat(quoteList(paths), isOne ? " lacks " : " lack ",
                            quoteList(missing));
  if (!unknown.empty())
    text += concat("; the model does not know ", isOne ? "its " : "their ",
                   quoteList(unknown));
  if (!constants.empty())
    text += concat(
        "; --save leaves out constants such as ", quote(constants.front()),
        ", so name the exported file too: --weights TRAINED EXPORTED");
  else if (isPartial)
    text += "; the model has no initialiser to use instead, so name the "
            "exported file too: --weights PRETRAINED EXPORTED";
  fail(text);
}

StateLoader::Source StateLoader::sourceOf(const StateTensor &tensor) const {
  if (tensor.role == Role::Optimizer)
    return {};
  for (size_t i = 0; i < files.size(); ++i) {
    Source source{&files[i]};
    for (const std::string &name : tensor.names)
      if (auto found = spellings[i].find(name);
          found != spellings[i].end() &&
          (!isPartial ||
           files[i].find(found->second)->shape == tensor.wholeShape()))
        source.names.push_back(found->second);
    if (!source.names.empty())
      return source;
  }
  return {};
}

std::vector<std::string> StateLoader::ignoredNames(size_t file) const {
  std::set<std::string> known;
  for (const Stage &stage : program.stages)
    for (const StateTensor &tensor : stage.state)
      if (tensor.role != Role::Optimizer)
        known.insert(tensor.names.begin(), tensor.names.end());
  std::vector<std::string> names;
  for (const auto &[name, spelling] : spellings[file])
    if (!known.contains(name))
      names.push_back(spelling);
  return names;
}

std::vector<std::string> StateLoader::notes() const {
  std::vector<std::string> lines;
  if (!isPartial) {
    for (size_t i = 0; i < files.size(); ++i)
      if (std::vector<std::string> names = ignoredNames(i); !names.empty())
        lines.push_back(concat(
            quote(files[i].path()),
            " has tensors that the model does not use: ", quoteList(names)));
    return lines;
  }
  std::map<const SafetensorsReader *, std::vector<std::string>> loaded;
  std::vector<std::string> ignored = files.front().names();
  for (const Stage &stage : program.stages) {
    for (const StateTensor &tensor : stage.state) {
      auto [file, names] = sourceOf(tensor);
      if (tensor.role != Role::Optimizer)
        addOnce(loaded[file], tensor.name);
      for (size_t i = 0; file == &files.front() && i < names.size(); ++i)
        std::erase(ignored, names[i]);
    }
  }
  for (const SafetensorsReader &file : files)
    lines.push_back(concat("loaded from ", quote(file.path()), " ",
                           listAll(loaded[&file])));
  lines.push_back("initialised " + listAll(loaded[nullptr]));
  lines.push_back(concat("ignored in ", quote(files.front().path()), " ",
                         listAll(ignored)));
  return lines;
}

void StateLoader::load(Device &device, uint64_t seed, Place place) const {
  const Stage &stage = program.stages[place.stage];
  loadConstantBlocks(stage, device);
  for (const StateTensor &tensor : stage.state) {
    if (auto [file, names] = sourceOf(tensor); file != nullptr)
      copyFromFile(tensor, place, *file, names, device);
    else if (tensor.initializer)
      initialize(tensor, place, seed, device);
  }
}

} // namespace epl::runtime
