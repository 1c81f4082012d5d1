// The check, at the start, that all ranks run the same job.

#include "Driver/Agreement.h"

#include "Support/Checksum.h"
#include "Support/Messages.h"

#include <algorithm>

namespace epl::runtime {
namespace {

/// The first rank whose text differs from that of rank 0, or else 0.
int findDissenter(Network &network, const std::string &own) {
  std::vector<std::string> all = network.gather(concat(crc32c(bytesOf(own))));
  auto other = std::ranges::find_if(
      all, [&](const std::string &text) { return text != all.front(); });
  return other == all.end() ? 0 : static_cast<int>(other - all.begin());
}

} // namespace

void checkSameProgram(const ProgramImage &image, const Options &options,
                      Network &network) {
  if (network.size() == 1)
    return;
  if (int rank =
          findDissenter(network, image.manifest + fingerprintOfExecutable()))
    fail(network.describe(rank), " runs another executable than ",
         network.describe(0), "; all must be copies of one file");
  if (int rank = findDissenter(network, options.sharedArguments))
    fail(network.describe(rank), " was given other flags than ",
         network.describe(0));
}

void checkSameFiles(const Job &job, Network &network) {
  if (!network.spansHosts())
    return;
  auto differs = [&](const std::string &what, int rank) {
    fail(what, " on host ", quote(network.hostOf(rank)),
         " is not the same as on host ", quote(network.hostOf(0)),
         "; every host must have the same files at the same paths");
  };
  if (int rank = findDissenter(network, job.state ? "new" : "resumed"))
    differs(quote(job.options.checkpointDir.value_or("")), rank);
  std::vector<std::string> paths = job.inputPaths();
  std::string listed;
  for (const std::string &path : paths)
    listed += path + '\0';
  if (int rank = findDissenter(network, listed))
    differs("the list of matching data files", rank);
  for (const std::string &path : paths)
    if (int rank = findDissenter(network, fingerprint(path, 16)))
      differs(quote(path), rank);
}

} // namespace epl::runtime
