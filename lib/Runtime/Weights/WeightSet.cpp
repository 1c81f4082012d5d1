// One source of weights: a safetensors file, or the shards of a checkpoint.

#include "Weights/WeightSet.h"

#include "Support/Messages.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>
#include <set>

namespace epl::runtime {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// The file or index of a folder, chosen as Transformers chooses.
std::string entryOf(const std::string &path) {
  std::error_code error;
  if (!fs::is_directory(path, error))
    return path;
  fs::path folder = path;
  for (const char *name : {"model.safetensors", "model.safetensors.index.json"})
    if (fs::exists(folder / name, error))
      return folder / name;
  bool hasPickles = fs::exists(folder / "pytorch_model.bin", error) ||
                    fs::exists(folder / "pytorch_model.bin.index.json", error);
  fail("the folder ", quote(path),
       " has neither model.safetensors nor model.safetensors.index.json",
       hasPickles ? "; its pytorch_model.bin cannot be read, so load the model "
                    "and save it again with save_pretrained"
                  : "; name its files of weights instead");
}

/// The path of each tensor's shard.
std::map<std::string, std::string> readIndex(const std::string &path) {
  constexpr int64_t largestIndex = 256 << 20;
  InputFile file(path);
  json index =
      json::parse(file.readText(0, std::min(file.size(), largestIndex)),
                  nullptr, /*allow_exceptions=*/false);
  auto entries = index.find("weight_map");
  if (entries == index.end() || !entries->is_object() || entries->empty() ||
      !std::ranges::all_of(*entries, &json::is_string))
    fail(quote(path), " is not the index of a checkpoint, which is JSON with "
                      "the file of each tensor in its 'weight_map'");
  std::map<std::string, std::string> shards;
  for (const auto &[name, shard] : entries->items())
    shards[name] = fs::path(path).parent_path() / shard.get<std::string>();
  return shards;
}

std::set<std::string>
shardsIn(const std::map<std::string, std::string> &index) {
  std::set<std::string> paths;
  for (const auto &[name, shard] : index)
    paths.insert(shard);
  return paths;
}

/// "model-*-of-00003.safetensors" for any of those. Empty for another file.
std::string seriesOf(const std::string &path) {
  size_t of = path.rfind("-of-");
  if (of == std::string::npos || of == 0 ||
      path.find('/', of) != std::string::npos)
    return "";
  size_t digits = path.find_last_not_of("0123456789", of - 1) + 1;
  return digits == of ? "" : path.substr(0, digits) + "*" + path.substr(of);
}

/// Copies what a block has of a range of its tensor.
class BlockReader {
public:
  BlockReader(const SafetensorsReader &file, const StoredBlock &block,
              const Shape &whole, ElementType type)
      : file(file), block(block), stored(*file.find(block.name)), type(type),
        steps(whole.size(), 1) {
    for (size_t i = whole.size(); i > 1; --i)
      steps[i - 2] = steps[i - 1] * whole[i - 1];
  }

  void readFlat(int64_t first, int64_t count, std::byte *target) const {
    if (auto lost = file.read(stored, first, count, type, target))
      fail(quote(file.path()), ": ", quote(block.name), ", element ",
           lost->index, ": the value ", lost->text,
           " does not fit the model's type ", nameOf(type));
  }

  /// A range is a few boxes: in each, the dimensions before `dim` have one
  /// index, and those after it have all.
  void readRange(int64_t first, int64_t count, std::byte *target) {
    for (int64_t at = first, end = first + count; at < end;) {
      size_t dim = 0;
      while (at % steps[dim] != 0 || end - at < steps[dim])
        ++dim;
      int64_t room = dim == 0 ? end - at : steps[dim - 1] - at % steps[dim - 1];
      int64_t places = std::min(end - at, room) / steps[dim];
      Shape low = block.start;
      Shape size = block.size;
      for (size_t i = 0; i <= dim; ++i) {
        int64_t index = (i == 0 ? at : at % steps[i - 1]) / steps[i];
        int64_t high =
            std::min(low[i] + size[i], index + (i == dim ? places : 1));
        low[i] = std::max(low[i], index);
        size[i] = std::max<int64_t>(high - low[i], 0);
      }
      readBox(low, size, first, target);
      at += places * steps[dim];
    }
  }

private:
  void readBox(const Shape &low, Shape size, int64_t first, std::byte *target) {
    // Each read follows the dimension that is contiguous in the file.
    int64_t run = 1;
    int64_t step = 0;
    for (size_t i = size.size(); i-- > 0 && run == 1;) {
      if (block.strides[i] == 1 && size[i] > 1) {
        run = std::exchange(size[i], 1);
        step = steps[i];
      }
    }
    int64_t width = byteWidth(type);
    for (int64_t line = 0, lines = elementCount(size); line < lines; ++line) {
      int64_t from = block.offset;
      int64_t to = -first;
      int64_t rest = line;
      for (size_t i = size.size(); i-- > 0; rest /= size[i]) {
        int64_t index = low[i] + rest % size[i];
        from += (index - block.start[i]) * block.strides[i];
        to += index * steps[i];
      }
      if (step <= 1) {
        readFlat(from, run, target + to * width);
        continue;
      }
      buffer.resize(run * width);
      readFlat(from, run, buffer.data());
      for (int64_t i = 0; i < run; ++i)
        std::memcpy(target + (to + i * step) * width, &buffer[i * width],
                    width);
    }
  }

  const SafetensorsReader &file;
  const StoredBlock &block;
  const StoredTensor &stored;
  ElementType type;
  /// The strides of the whole tensor.
  Shape steps;
  std::vector<std::byte> buffer;
};

bool overlaps(const StoredBlock &block, const Shape &whole, int64_t first,
              int64_t count) {
  int64_t low = 0;
  int64_t high = 0;
  for (size_t i = 0; i < whole.size(); ++i) {
    low = low * whole[i] + block.start[i];
    high = high * whole[i] + block.start[i] + block.size[i] - 1;
  }
  return low < first + count && high >= first;
}

} // namespace

bool WeightSet::isFolderOrIndex(const std::string &path) {
  std::error_code error;
  return path.ends_with(".json") || fs::is_directory(path, error);
}

WeightSet::WeightSet(const std::string &path)
    : shownPath(path), hasPretrainedForm(isFolderOrIndex(path)) {
  std::string entry = entryOf(path);
  if (!entry.ends_with(".json")) {
    addShard(entry);
    return;
  }
  std::map<std::string, std::string> index = readIndex(entry);
  for (const std::string &shard : shardsIn(index)) {
    if (std::error_code error; !fs::exists(shard, error))
      fail("the shard ", quote(shard), " is missing; ", quote(entry),
           " lists it");
    addShard(shard);
  }
  // The index decides between shards that have the same name.
  std::map<std::string, const SafetensorsReader *> byPath;
  for (const SafetensorsReader &shard : shards)
    byPath[shard.path()] = &shard;
  for (const auto &[name, shard] : index) {
    if (!byPath[shard]->has(name))
      fail("the shard ", quote(shard), " lacks ", quote(name), ", which ",
           quote(entry), " lists in it");
    shardOf[name] = byPath[shard];
  }
}

void WeightSet::addShard(const std::string &path) {
  const SafetensorsReader &shard = shards.emplace_back(path);
  for (const std::string &name : shard.names())
    shardOf.emplace(name, &shard);
}

std::vector<WeightSet>
WeightSet::openAll(const std::vector<std::string> &paths) {
  std::vector<WeightSet> sets;
  std::string last;
  for (const std::string &path : paths) {
    std::string series = isFolderOrIndex(path) ? "" : seriesOf(path);
    if (series.empty() || series != last) {
      sets.push_back(WeightSet(path));
    } else {
      sets.back().addShard(path);
      sets.back().shownPath = series;
      sets.back().hasPretrainedForm = true;
    }
    last = series;
  }
  return sets;
}

std::vector<std::string>
WeightSet::filesOf(const std::vector<std::string> &paths) {
  std::vector<std::string> files;
  for (const std::string &path : paths) {
    try {
      files.push_back(entryOf(path));
      if (files.back().ends_with(".json"))
        std::ranges::copy(shardsIn(readIndex(files.back())),
                          std::back_inserter(files));
    } catch (const std::runtime_error &) {
      // Whoever needs the weights reports it.
      continue;
    }
  }
  return files;
}

bool WeightSet::isSupplement() const {
  return shards.front().metadata("epl.supplement") == "1";
}

std::vector<std::string> WeightSet::names() const {
  std::vector<std::string> all;
  all.reserve(shardOf.size());
  for (const auto &[name, shard] : shardOf)
    all.push_back(name);
  return all;
}

void WeightSet::read(const StoredForm &form, const Shape &whole, int64_t first,
                     int64_t count, ElementType type, std::byte *target) const {
  for (const StoredBlock &block : form) {
    if (block.strides.empty())
      BlockReader(fileOf(block.name), block, whole, type)
          .readFlat(first, count, target);
    else if (overlaps(block, whole, first, count))
      BlockReader(fileOf(block.name), block, whole, type)
          .readRange(first, count, target);
  }
}

} // namespace epl::runtime
