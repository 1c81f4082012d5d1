// Where the model's state comes from.

#ifndef EPL_RUNTIME_WEIGHTS_STATE_H
#define EPL_RUNTIME_WEIGHTS_STATE_H

#include "Weights/WeightSet.h"
#include "epl/Runtime/Device.h"

#include <set>

namespace epl::runtime {

/// How the files of --weights may differ from the model.
struct WeightRules {
  /// Weights that they lack, or have in another shape, are initialised.
  bool isPartial = false;
  /// Prefixes of names in the files, and what the model has in their place.
  std::vector<std::pair<std::string, std::string>> renames;
};

void loadConstantBlocks(const Stage &stage, Device &device);

/// Gives one rank's part of a tensor the values of its initialiser.
void initialize(const StateTensor &tensor, Place place, uint64_t seed,
                Device &device);

/// The constants that the files of --weights have, which a new export may have
/// changed since a checkpoint.
class ExportedConstants {
public:
  /// A resumed run does not need those files, so missing ones are passed over.
  ExportedConstants(const Program &program,
                    const std::vector<std::string> &weightsPaths);

  const std::vector<std::string> &paths() const { return usedPaths; }

  /// By the name of the constant.
  std::map<std::string, std::string> checksums() const;

  void load(const StateTensor &tensor, Place place, Device &device) const;

private:
  std::vector<std::string> usedPaths;
  std::map<std::string, std::shared_ptr<WeightSet>> fileOf;
};

class StateLoader {
public:
  /// Fails unless the files and the initialisers give every tensor of every
  /// stage a value. The first file that has a tensor gives it.
  StateLoader(const Program &program,
              const std::vector<std::string> &weightsPaths,
              const WeightRules &rules = {});

  /// The tensors of one source that the model does not know.
  std::vector<std::string> ignoredNames(size_t set) const;

  /// What the user should know of where the values come from.
  std::vector<std::string> notes() const;

  /// Fills in one rank's part of the state, and its stage's constants.
  void load(Device &device, uint64_t seed, Place place = {}) const;
  void load(const StateTensor &tensor, Device &device, uint64_t seed,
            Place place) const;

private:
  struct Source {
    const WeightSet *set = nullptr;
    /// With the names that the set has.
    std::vector<StoredForm> forms;
  };

  bool hasWeights() const;
  std::optional<StoredForm> spell(size_t set, StoredForm form) const;
  std::vector<StoredForm> formsIn(size_t set, const StateTensor &tensor) const;
  Source findSource(const StateTensor &tensor) const;
  std::set<std::string> usedNames(size_t set) const;
  /// The tensors that the set gives or, for null, that none does.
  std::vector<std::string> namesFrom(const WeightSet *set,
                                     bool weightsOnly) const;
  [[noreturn]] void failFor(const std::vector<std::string> &weights,
                            const std::vector<std::string> &constants) const;

  const Program &program;
  std::vector<WeightSet> sets;
  std::set<std::string> knownNames;
  /// By the name of the tensor.
  std::map<std::string, Source> sources;
  /// For each set, its own name for each name of the model's.
  std::vector<std::map<std::string, std::string>> spellings;
  bool isPartial;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_WEIGHTS_STATE_H
