// The loops of train, evaluate and predict. Every rank runs them.

#ifndef EPL_RUNTIME_DRIVER_COMMANDS_H
#define EPL_RUNTIME_DRIVER_COMMANDS_H

#include "Driver/Job.h"
#include "Ranks/Network.h"

namespace epl::runtime {

void runCommand(Job &job, Network &network);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_COMMANDS_H
