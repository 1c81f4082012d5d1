// Where the model's state comes from.

#include "Weights/State.h"

#include "Support/Checksum.h"
#include "Support/Messages.h"
#include "Weights/Part.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

namespace epl::runtime {
namespace {

using Role = StateTensor::Role;

/// Where there are several forms, as of a tied weight, all must agree.
void copyFromFiles(const StateTensor &tensor, Place place, const WeightSet &set,
                   const std::vector<StoredForm> &forms, Device &device) {
  int64_t width = byteWidth(tensor.type);
  Shape whole = tensor.wholeShape();
  std::vector<std::byte> piece;
  std::vector<std::byte> tied;
  forEachPiece(tensor, place, [&](const std::vector<Run> &runs) {
    // One read across the gaps costs less than one for each short run.
    int64_t first = runs.front().inWhole;
    int64_t count = runs.back().inWhole + runs.back().count - first;
    auto read = [&](const StoredForm &form, std::vector<std::byte> &target) {
      target.resize(count * width);
      set.read(form, whole, first, count, tensor.type, target.data());
    };
    read(forms.front(), piece);
    for (const StoredForm &alias : std::span(forms).subspan(1)) {
      read(alias, tied);
      if (std::memcmp(tied.data(), piece.data(), piece.size()) != 0)
        fail(quote(set.path()), ": ", quote(forms.front().front().name),
             " and ", quote(alias.front().name),
             " differ, but the model ties them; keep only one");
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

/// An optimizer that had state at the export has no initialiser for it.
bool isLoaded(const StateTensor &tensor) {
  return tensor.role != Role::Optimizer || !tensor.initializer;
}

std::map<std::string, std::string> spellingsIn(const WeightSet &set,
                                               const WeightRules &rules) {
  std::map<std::string, std::string> spellings;
  for (const std::string &name : set.names()) {
    auto rule = std::ranges::find_if(rules.renames, [&](const auto &rename) {
      return name.starts_with(rename.first);
    });
    std::string renamed = rule == rules.renames.end()
                              ? name
                              : rule->second + name.substr(rule->first.size());
    if (auto [other, isNew] = spellings.emplace(renamed, name); !isNew)
      fail(quote(set.path()), ": --rename-weights gives both ",
           quote(other->second), " and ", quote(name), " the name ",
           quote(renamed));
  }
  return spellings;
}

const StoredBlock *findMisshapen(const WeightSet &set, const StoredForm &form) {
  auto found = std::ranges::find_if(form, [&](const StoredBlock &block) {
    return set.shapeOf(block.name) != block.shape;
  });
  return found == form.end() ? nullptr : &*found;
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

ExportedConstants::ExportedConstants(
    const Program &program, const std::vector<std::string> &weightsPaths) {
  std::map<std::string, Shape> wanted;
  for (const Stage &stage : program.stages)
    for (const StateTensor &tensor : stage.state)
      if (tensor.role == Role::Constant)
        wanted.emplace(tensor.name, tensor.wholeShape());
  for (const std::string &path : weightsPaths) {
    if (std::error_code error; fileOf.size() == wanted.size() ||
                               WeightSet::isFolderOrIndex(path) ||
                               !std::filesystem::exists(path, error))
      continue;
    usedPaths.push_back(path);
    auto file = std::make_shared<WeightSet>(
        std::move(WeightSet::openAll({path}).front()));
    for (const auto &[name, shape] : wanted)
      if (file->has(name) && file->shapeOf(name) == shape)
        fileOf.emplace(name, file);
  }
}

std::map<std::string, std::string> ExportedConstants::checksums() const {
  std::map<std::string, std::string> all;
  std::vector<std::byte> piece;
  for (const auto &[name, set] : fileOf) {
    const SafetensorsReader &file = set->fileOf(name);
    const StoredTensor &stored = *file.find(name);
    int64_t total = elementCount(stored.shape);
    uint32_t checksum = 0;
    for (int64_t first = 0; first < total; first += pieceElements) {
      int64_t count = std::min(pieceElements, total - first);
      piece.resize(count * byteWidth(*stored.type));
      file.read(stored, first, count, *stored.type, piece.data());
      checksum = crc32c(piece, checksum);
    }
    all[name] = concat(checksum);
  }
  return all;
}

void ExportedConstants::load(const StateTensor &tensor, Place place,
                             Device &device) const {
  copyFromFiles(tensor, place, *fileOf.at(tensor.name),
                {StoredForm{StoredBlock{tensor.name, tensor.wholeShape()}}},
                device);
}

StateLoader::StateLoader(const Program &program,
                         const std::vector<std::string> &weightsPaths,
                         const WeightRules &rules)
    : program(program), sets(WeightSet::openAll(weightsPaths)),
      isPartial(rules.isPartial) {
  for (const Stage &stage : program.stages)
    for (const StateTensor &tensor : stage.state)
      if (isLoaded(tensor))
        knownNames.insert(tensor.names.begin(), tensor.names.end());
  for (const WeightSet &set : sets) {
    // An exported file, which comes last, has the model's names already.
    bool isExported = !spellings.empty() && !set.isPretrained() &&
                      std::ranges::all_of(set.names(), [&](const auto &name) {
                        return knownNames.contains(name);
                      });
    spellings.push_back(spellingsIn(
        set, isExported || set.isSupplement() ? WeightRules() : rules));
  }
  std::vector<std::string> missingWeights;
  std::vector<std::string> missingConstants;
  for (const Stage &stage : program.stages) {
    for (const StateTensor &tensor : stage.state) {
      Source source = findSource(tensor);
      bool isWeight = tensor.role == Role::Weight;
      bool mayBeAbsent =
          !isWeight || isPartial || tensor.pretrained.isNew || !hasWeights();
      if (source.set != nullptr)
        sources.emplace(tensor.name, std::move(source));
      else if (!tensor.initializer || !mayBeAbsent)
        addOnce(isWeight ? missingWeights : missingConstants, tensor.name);
    }
  }
  if (!missingWeights.empty() || !missingConstants.empty())
    failFor(missingWeights, missingConstants);
}

bool StateLoader::hasWeights() const {
  return !std::ranges::all_of(sets, &WeightSet::isSupplement);
}

void StateLoader::failFor(const std::vector<std::string> &weights,
                          const std::vector<std::string> &constants) const {
  std::vector<std::string> missing = weights;
  missing.insert(missing.end(), constants.begin(), constants.end());
  if (!hasWeights())
    fail("the model has no initialiser for ", quoteList(missing),
         "; give its starting values with --weights");

  std::vector<std::string> paths;
  std::vector<std::string> unknown;
  for (size_t i = 0; i < sets.size(); ++i) {
    if (!sets[i].isSupplement())
      paths.push_back(sets[i].path());
    std::ranges::copy(ignoredNames(i), std::back_inserter(unknown));
  }
  bool isOne = paths.size() == 1;
  std::string text = concat(quoteList(paths), isOne ? " lacks " : " lack ",
                            quoteList(missing));
  if (!unknown.empty())
    text += concat("; the model does not know ", isOne ? "its " : "their ",
                   quoteList(unknown));
  if (!constants.empty())
    text +=
        concat("; ", sets.front().isPretrained() ? "a checkpoint" : "--save",
               " leaves out constants such as ", quote(constants.front()),
               ", so name the exported file too: --weights TRAINED EXPORTED");
  else if (isPartial)
    text += "; the model has no initialiser to use instead, so name the "
            "exported file too: --weights PRETRAINED EXPORTED";
  fail(text);
}

std::optional<StoredForm> StateLoader::spell(size_t set,
                                             StoredForm form) const {
  const std::string prefix = program.basePrefix + ".";
  const auto &names = spellings[set];
  for (StoredBlock &block : form) {
    auto found = names.find(block.name);
    // A checkpoint may have a head where the model has none, or the reverse.
    std::string other = block.name.starts_with(prefix)
                            ? block.name.substr(prefix.size())
                            : prefix + block.name;
    if (found == names.end() && !program.basePrefix.empty() &&
        !knownNames.contains(other))
      found = names.find(other);
    if (found == names.end())
      return std::nullopt;
    block.name = found->second;
  }
  return form;
}

std::vector<StoredForm> StateLoader::formsIn(size_t set,
                                             const StateTensor &tensor) const {
  bool isPretrained = sets[set].isPretrained();
  // Transformers computes such buffers anew, whatever a checkpoint has.
  if (isPretrained && tensor.role != Role::Weight)
    return {};
  std::vector<StoredForm> own;
  for (const std::string &name : tensor.names)
    if (auto form = spell(set, {StoredBlock{name, tensor.wholeShape()}});
        form && !(isPretrained && tensor.pretrained.isConverted))
      own.push_back(*form);
  // Files of --save have the model's own names and shapes.
  if (!isPretrained && !own.empty() &&
      findMisshapen(sets[set], own.front()) == nullptr)
    return own;
  std::optional<StoredForm> misshapen;
  for (const StoredForm &each : tensor.pretrained.forms) {
    std::optional<StoredForm> form = spell(set, each);
    if (form && findMisshapen(sets[set], *form) == nullptr)
      return {*form};
    if (form && !misshapen)
      misshapen = form;
  }
  if (own.empty() && misshapen)
    return {*misshapen};
  return own;
}

StateLoader::Source StateLoader::findSource(const StateTensor &tensor) const {
  for (size_t i = 0; isLoaded(tensor) && i < sets.size(); ++i) {
    Source source{&sets[i]};
    for (StoredForm &form : formsIn(i, tensor)) {
      const StoredBlock *wrong = findMisshapen(sets[i], form);
      if (wrong == nullptr)
        source.forms.push_back(std::move(form));
      else if (!isPartial)
        fail(quote(sets[i].fileOf(wrong->name).path()), ": ",
             quote(wrong->name), " has shape ",
             toString(sets[i].shapeOf(wrong->name)), ", but the model needs ",
             toString(wrong->shape));
    }
    if (!source.forms.empty())
      return source;
  }
  return {};
}

std::set<std::string> StateLoader::usedNames(size_t set) const {
  std::set<std::string> names;
  for (const auto &[name, source] : sources)
    if (source.set == &sets[set])
      for (const StoredForm &form : source.forms)
        for (const StoredBlock &block : form)
          names.insert(block.name);
  return names;
}

std::vector<std::string> StateLoader::ignoredNames(size_t set) const {
  std::set<std::string> used = usedNames(set);
  std::vector<std::string> names;
  for (const auto &[name, spelling] : spellings[set])
    if (!knownNames.contains(name) && !used.contains(spelling))
      names.push_back(spelling);
  return names;
}

std::vector<std::string> StateLoader::namesFrom(const WeightSet *set,
                                                bool weightsOnly) const {
  std::vector<std::string> names;
  for (const Stage &stage : program.stages)
    for (const StateTensor &tensor : stage.state)
      if (auto found = sources.find(tensor.name);
          (weightsOnly ? tensor.role == Role::Weight : isLoaded(tensor)) &&
          (found == sources.end() ? nullptr : found->second.set) == set)
        addOnce(names, tensor.name);
  return names;
}

std::vector<std::string> StateLoader::notes() const {
  std::vector<std::string> lines;
  if (!isPartial) {
    for (size_t i = 0; i < sets.size(); ++i)
      if (std::vector<std::string> names = ignoredNames(i); !names.empty())
        lines.push_back(concat(
            quote(sets[i].path()),
            " has tensors that the model does not use: ", quoteList(names)));
    if (std::vector<std::string> names = namesFrom(nullptr, true);
        hasWeights() && !names.empty())
      lines.push_back(concat("newly initialised, as ", quote(sets[0].path()),
                             " lacks them: ", quoteList(names)));
    return lines;
  }
  for (const WeightSet &set : sets)
    lines.push_back(concat("loaded from ", quote(set.path()), " ",
                           listAll(namesFrom(&set, false))));
  lines.push_back("initialised " + listAll(namesFrom(nullptr, false)));
  for (size_t i = 0; i < sets.size(); ++i) {
    std::set<std::string> used = usedNames(i);
    std::vector<std::string> ignored;
    // A later file's copy of what an earlier one gave is no loss.
    for (const auto &[name, spelling] : spellings[i])
      if (auto source = sources.find(name);
          !used.contains(spelling) &&
          (source == sources.end() || source->second.set > &sets[i]))
        ignored.push_back(spelling);
    if (i == 0 || !ignored.empty())
      lines.push_back(
          concat("ignored in ", quote(sets[i].path()), " ", listAll(ignored)));
  }
  return lines;
}

void StateLoader::load(const StateTensor &tensor, Device &device, uint64_t seed,
                       Place place) const {
  if (auto found = sources.find(tensor.name); found != sources.end())
    copyFromFiles(tensor, place, *found->second.set, found->second.forms,
                  device);
  else if (tensor.initializer)
    initialize(tensor, place, seed, device);
}

void StateLoader::load(Device &device, uint64_t seed, Place place) const {
  const Stage &stage = program.stages[place.stage];
  loadConstantBlocks(stage, device);
  for (const StateTensor &tensor : stage.state)
    load(tensor, device, seed, place);
}

} // namespace epl::runtime
