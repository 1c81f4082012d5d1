// One source of weights: a safetensors file, or the shards of a checkpoint.

#ifndef EPL_RUNTIME_WEIGHTS_WEIGHTSET_H
#define EPL_RUNTIME_WEIGHTS_WEIGHTSET_H

#include "Safetensors/Safetensors.h"
#include "epl/Runtime/StartingValues.h"

#include <deque>

namespace epl::runtime {

class WeightSet {
public:
  /// Each path is a file, a Hugging Face folder or its index. Shards that are
  /// named one by one also make one set.
  static std::vector<WeightSet> openAll(const std::vector<std::string> &paths);

  static bool isFolderOrIndex(const std::string &path);

  /// The files behind the paths, as far as they can be found.
  static std::vector<std::string>
  filesOf(const std::vector<std::string> &paths);

  /// For messages.
  const std::string &path() const { return shownPath; }

  /// Whether it has the form in which Transformers saves a model.
  bool isPretrained() const { return hasPretrainedForm; }

  /// Whether it has only what an export could not put into the model itself.
  bool isSupplement() const;

  std::vector<std::string> names() const;
  bool has(const std::string &name) const { return shardOf.contains(name); }
  const SafetensorsReader &fileOf(const std::string &name) const {
    return *shardOf.at(name);
  }
  const Shape &shapeOf(const std::string &name) const {
    return fileOf(name).find(name)->shape;
  }

  /// Reads the elements [first, first + count) of a tensor of shape `whole`.
  void read(const StoredForm &form, const Shape &whole, int64_t first,
            int64_t count, ElementType type, std::byte *target) const;

  WeightSet(WeightSet &&) noexcept = default;

private:
  explicit WeightSet(const std::string &path);
  void addShard(const std::string &path);

  std::string shownPath;
  bool hasPretrainedForm = false;
  std::deque<SafetensorsReader> shards;
  std::map<std::string, const SafetensorsReader *> shardOf;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_WEIGHTS_WEIGHTSET_H
