// Saving and restoring all state. Every rank makes the same calls.

#ifndef EPL_RUNTIME_CHECKPOINT_CHECKPOINTS_H
#define EPL_RUNTIME_CHECKPOINT_CHECKPOINTS_H

#include "Checkpoint/Folder.h"
#include "Checkpoint/Manifest.h"
#include "Collectives/Network.h"
#include "epl/Runtime/Device.h"

namespace epl::runtime {

class Checkpoints {
public:
  /// Unless `isTraining`, it only reads, and leaves out optimizer state.
  Checkpoints(const Program &program, Network &network, const std::string &path,
              bool isTraining);

  /// Loads the newest whole checkpoint, whatever layout saved it. None if the
  /// folder has no checkpoint; it fails if all are damaged.
  std::optional<TrainingPoint> restore(Device &device);

  /// Each rank writes the parts that it is the first to hold. If any fails, all
  /// do, and the folder is as it was.
  void save(Device &device, const TrainingPoint &point, int64_t keep);

  const CheckpointFolder &folder() const { return place; }

private:
  void checkHostsShareFolder();
  void checkSameModel(const CheckpointManifest &manifest,
                      const std::string &path) const;
  /// Empty if the checkpoint is whole, and then `manifest` is set.
  std::string findDamage(const std::string &path, CheckpointManifest &manifest);
  bool needs(const StateTensor &tensor) const;

  const Program &program;
  Network &network;
  CheckpointFolder place;
  bool isTraining;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_CHECKPOINT_CHECKPOINTS_H
