// Where the model's state comes from.

#ifndef EPL_RUNTIME_DATA_STATE_H
#define EPL_RUNTIME_DATA_STATE_H

#include "Data/Safetensors.h"
#include "epl/Runtime/Device.h"

namespace epl::runtime {

class StateLoader {
public:
  /// Fails unless the files and the initialisers give every tensor of every
  /// stage a value. The first file that has a tensor gives it.
  StateLoader(const Program &program,
              const std::vector<std::string> &weightsPaths);

  /// The tensors of one file that the model does not know.
  std::vector<std::string> ignoredNames(size_t file) const;

  /// Fills in one rank's part of the state, and its stage's constants.
  void load(Device &device, uint64_t seed, Place place = {}) const;

private:
  struct Source {
    const SafetensorsReader *file = nullptr;
    /// Those of the tensor's names that the file has.
    std::vector<std::string> names;
  };

  Source sourceOf(const StateTensor &tensor) const;
  [[noreturn]] void failFor(const std::vector<std::string> &weights,
                            const std::vector<std::string> &constants) const;

  const Program &program;
  std::vector<SafetensorsReader> files;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_STATE_H
