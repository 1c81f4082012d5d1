// The check, at the start, that all ranks run the same job.

#ifndef EPL_RUNTIME_DRIVER_AGREEMENT_H
#define EPL_RUNTIME_DRIVER_AGREEMENT_H

#include "Driver/Job.h"

namespace epl::runtime {

/// Both fail on every rank, and name the first one that differs from rank 0.
void checkSameProgram(const ProgramImage &image, const Options &options,
                      Network &network);
void checkSameFiles(const Job &job, Network &network);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_AGREEMENT_H
