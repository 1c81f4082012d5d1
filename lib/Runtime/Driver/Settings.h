// What a checkpoint records of its run, so that a resume can say what changed.

#ifndef EPL_RUNTIME_DRIVER_SETTINGS_H
#define EPL_RUNTIME_DRIVER_SETTINGS_H

#include "Checkpoint/Manifest.h"
#include "Driver/Job.h"
#include "Driver/Rates.h"

namespace epl::runtime {

/// Fills in the settings of `point`, with a note for each that differs from the
/// resumed checkpoint's.
void recordSettings(const Job &job, const LearningRates &rates,
                    const std::optional<TrainingPoint> &resumed,
                    TrainingPoint &point);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_SETTINGS_H
