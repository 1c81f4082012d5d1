// The folder of --checkpoint-dir, with a folder for each checkpoint.

#ifndef EPL_RUNTIME_CHECKPOINT_FOLDER_H
#define EPL_RUNTIME_CHECKPOINT_FOLDER_H

#include "Support/File.h"

#include <vector>

namespace epl::runtime {

class CheckpointFolder {
public:
  /// For reading, `path` may also be the folder of one checkpoint.
  explicit CheckpointFolder(std::string path);

  /// Training would put its checkpoints inside one that --keep removes.
  void refuseFolderOfOneStep() const;

  /// Whether a file lies in a checkpoint. Both paths must be canonical.
  bool owns(const std::string &file) const;

  const std::string &path() const { return root; }
  std::string pathOf(int64_t step) const;
  static std::string manifestIn(const std::string &checkpoint);
  static std::string partsIn(const std::string &checkpoint, int rank);

  /// The steps of the checkpoints, newest first.
  std::vector<int64_t> steps() const;

  /// Creates the folder, and keeps other jobs from writing to it.
  void acquire();

  /// Where a checkpoint lies until it is whole.
  std::string draft() const { return root + "/.draft"; }
  void beginDraft() const;
  void commitDraft(int64_t step) const;
  void discardDraft() const;

  void keepNewest(int64_t count) const;

  /// Renames a checkpoint, so that it no longer counts. Returns its new path.
  std::string setAside(int64_t step) const;

private:
  std::string root;
  bool isOneStep;
  Descriptor lock;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_CHECKPOINT_FOLDER_H
