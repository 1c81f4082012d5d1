// The model's state: where it comes from, and saving it.

#ifndef EPL_RUNTIME_DATA_STATE_H
#define EPL_RUNTIME_DATA_STATE_H

#include "Data/Safetensors.h"
#include "epl/Runtime/Device.h"

namespace epl::runtime {

class StateLoader {
public:
  /// Fails unless the file and the initialisers give every tensor a value.
  StateLoader(const Program &program,
              const std::optional<std::string> &weightsPath);

  /// The tensors of the file that the model has no use for.
  const std::vector<std::string> &ignoredNames() const { return ignored; }

  /// Fills in the state and the program's constants.
  void load(Device &device, uint64_t seed) const;

private:
  /// Those of a tensor's names that it is loaded from.
  std::vector<std::string> namesInFile(const StateTensor &tensor) const;

  const Program &program;
  std::unique_ptr<SafetensorsReader> file;
  std::vector<std::string> ignored;
};

/// What `saveWeights` writes: each weight, under each of its names.
std::vector<SafetensorsWriter::Entry> savedEntries(const Program &program);

void saveWeights(const Program &program, Device &device,
                 const std::string &path);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_STATE_H
