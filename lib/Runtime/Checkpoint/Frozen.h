// The weights that no step changes, which checkpoints leave out.

#ifndef EPL_RUNTIME_CHECKPOINT_FROZEN_H
#define EPL_RUNTIME_CHECKPOINT_FROZEN_H

#include "Collectives/Network.h"
#include "epl/Runtime/Device.h"

namespace epl::runtime {

/// The compiler stores a weight in 16 bits only if no function writes it.
inline bool isFrozen(const StateTensor &tensor) {
  return tensor.role == StateTensor::Role::Weight &&
         (tensor.type == ElementType::BF16 || tensor.type == ElementType::F16);
}

bool hasFrozenWeights(const Program &program);

/// The setting that holds the digest of a weight that a checkpoint leaves out.
inline std::string settingOfFrozen(const std::string &name) {
  return "frozen " + name;
}

/// By name, a digest of each frozen weight's type, shape and values. It depends
/// on no layout. All ranks call it together.
std::map<std::string, std::string>
digestFrozenWeights(const Program &program, Device &device, Network &network);

} // namespace epl::runtime

#endif // EPL_RUNTIME_CHECKPOINT_FROZEN_H
