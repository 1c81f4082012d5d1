// Saving and restoring all state. Every rank makes the same calls.

#ifndef EPL_RUNTIME_CHECKPOINT_CHECKPOINTS_H
#define EPL_RUNTIME_CHECKPOINT_CHECKPOINTS_H

#include "Checkpoint/Folder.h"
#include "Checkpoint/Manifest.h"
#include "Collectives/Network.h"
#include "Weights/State.h"

#include <set>

namespace epl::runtime {

class Checkpoints {
public:
  /// Unless `isTraining`, it only reads, and leaves out optimizer state.
  Checkpoints(const Program &program, Network &network, const std::string &path,
              bool isTraining);

  /// Loads the newest whole checkpoint, whatever layout saved it. None if the
  /// folder has no checkpoint; it fails if all are damaged. Those of the
  /// `constants` that a new export has changed take the place of its own.
  /// `starting` gives the frozen weights that it leaves out.
  std::optional<TrainingPoint>
  restore(Device &device,
          const std::optional<ExportedConstants> &constants = std::nullopt,
          const StateLoader *starting = nullptr);

  /// Must follow each loading of weights. Checkpoints leave out the frozen
  /// weights that have the values which the first call saw.
  void noteFrozenWeights(Device &device);

  /// Each rank writes the parts that it is the first to hold. If any fails, all
  /// do, and the folder is as it was.
  void save(Device &device, const TrainingPoint &point, int64_t keep);

  const CheckpointFolder &folder() const { return place; }

private:
  /// A checkpoint whose files are open, so that they outlast its removal.
  struct Opened {
    std::string path;
    CheckpointManifest manifest;
    std::vector<InputFile> files;
    /// The newer ones that were passed over, and why.
    std::vector<std::pair<int64_t, std::string>> damaged;
  };

  void checkHostsShareFolder();
  void checkSameModel(const Opened &checkpoint,
                      const std::set<std::string> &replaced) const;
  std::vector<int64_t> listSteps();
  std::optional<Opened> openNewest();
  /// Returns what is damaged, or nothing.
  std::string open(Opened &checkpoint);
  std::set<std::string> findReplaced(const CheckpointManifest &manifest,
                                     const ExportedConstants &constants) const;
  void checkSameFrozen(const Opened &checkpoint) const;
  bool needs(const StateTensor &tensor) const;

  const Program &program;
  Network &network;
  CheckpointFolder place;
  bool isTraining;
  /// By name, the digests of the frozen weights as --weights gave them, and of
  /// those that still have these values.
  std::map<std::string, std::string> startingDigests, leftOut;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_CHECKPOINT_CHECKPOINTS_H
