// What a checkpoint says of itself. See dialects/Proto/Checkpoint.proto.

#ifndef EPL_RUNTIME_CHECKPOINT_MANIFEST_H
#define EPL_RUNTIME_CHECKPOINT_MANIFEST_H

#include "Data/BatchFeed.h"
#include "epl/Runtime/Program.h"

namespace epl::runtime {

/// All that a run needs to go on, beside its state.
struct TrainingPoint {
  int64_t step = 0;
  uint64_t seed = 0;
  /// Of the data that `position` is in; 0 if it had no positions.
  int64_t examples = 0;
  bool isShuffled = false;
  DataPosition position;
  /// What a resumed run compares with its own. Only the first rank's are saved.
  std::map<std::string, std::string> settings;
};

/// The setting that holds the checksum of a constant as --weights gave it.
inline std::string settingOfConstant(const std::string &name) {
  return "constant " + name;
}

struct CheckpointManifest {
  static constexpr uint32_t version = 2;

  struct File {
    int rank = 0;
    int64_t bytes = 0;
    uint32_t checksum = 0;
  };
  struct Part {
    Place place;
    size_t file = 0;
    int64_t offset = 0;
  };
  struct Entry {
    /// As the ranks held it that saved it.
    StateTensor tensor;
    std::vector<Part> parts;
  };

  TrainingPoint point;
  std::vector<File> files;
  std::map<std::string, Entry> entries;
  /// Without this, it is written as version 1, which earlier releases read.
  bool leavesOutWeights = false;

  std::string serialize() const;

  /// None if it is damaged. Fails if its version is a later one.
  static std::optional<CheckpointManifest> parse(const std::string &bytes,
                                                 const std::string &path);
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_CHECKPOINT_MANIFEST_H
