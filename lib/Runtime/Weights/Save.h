// Saving the weights of all stages as one file.

#ifndef EPL_RUNTIME_WEIGHTS_SAVE_H
#define EPL_RUNTIME_WEIGHTS_SAVE_H

#include "Collectives/Network.h"
#include "Safetensors/Safetensors.h"
#include "epl/Runtime/Device.h"

namespace epl::runtime {

/// What `saveWeights` writes: each whole weight, under each of its names.
std::vector<SafetensorsWriter::Entry> savedEntries(const Program &program);

/// Every rank calls it. The first holder of each part passes it, a piece at a
/// time, to rank 0, which alone writes.
void saveWeights(const Program &program, Device &device, Network &network,
                 const std::string &path);

} // namespace epl::runtime

#endif // EPL_RUNTIME_WEIGHTS_SAVE_H
