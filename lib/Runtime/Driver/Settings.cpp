// What a checkpoint records of its run, so that a resume can say what changed.

#include "Driver/Settings.h"

#include "Support/Checksum.h"
#include "Support/Messages.h"

namespace epl::runtime {

static std::string fingerprintOfData(const std::vector<std::string> &paths) {
  int64_t samples = std::clamp<int64_t>(256 / std::ssize(paths), 2, 16);
  uint32_t checksum = 0;
  for (const std::string &path : paths)
    checksum = crc32c(bytesOf(fingerprint(path, samples)), checksum);
  return concat(checksum);
}

void recordSettings(const Job &job, const LearningRates &rates,
                    const std::optional<TrainingPoint> &resumed,
                    TrainingPoint &point) {
  // What this run cannot tell stays as it was.
  if (resumed)
    point.settings = resumed->settings;
  auto record = [&](const std::string &name, const std::string &value,
                    bool isChecksum) {
    auto [saved, isNew] = point.settings.emplace(name, value);
    if (saved->second != value)
      printNote(concat(
          "since the checkpoint, the ", name, " has changed",
          isChecksum ? "" : concat(" from ", saved->second, " to ", value)));
    saved->second = value;
  };
  record("learning rate", rates.describeBases(), false);
  record("learning-rate schedule", rates.describeSchedule(), false);
  record("batch size", concat(job.program.batchSize), false);
  if (!job.task.paths.empty())
    record("data", fingerprintOfData(job.task.paths), true);
  // Small constants are part of its code.
  record("executable", fingerprintOfExecutable(), true);
  if (job.constants)
    for (const auto &[name, checksum] : job.constants->checksums())
      point.settings[settingOfConstant(name)] = checksum;
}

} // namespace epl::runtime
