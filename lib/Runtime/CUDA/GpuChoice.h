// Which GPU a rank takes.

#ifndef EPL_RUNTIME_CUDA_GPUCHOICE_H
#define EPL_RUNTIME_CUDA_GPUCHOICE_H

#include "Collectives/Network.h"

namespace epl::runtime::cuda {

/// In the launcher's order, each rank takes the first GPU that it sees and that
/// is still free. `allowed` lists the candidates, unless it is empty. All ranks
/// call it together, and each gets the number by which it knows its GPU.
int chooseGpu(const Program &program, Network &network,
              const std::vector<int> &allowed);

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_GPUCHOICE_H
