// Notices the frozen processes that no rank would.

#include "Launch/FreezeWatch.h"

#include "Support/Messages.h"

#include <algorithm>
#include <fstream>
#include <utility>

namespace epl::runtime {

bool isStopped(pid_t process) {
  std::string status;
  std::getline(std::ifstream(concat("/proc/", process, "/stat")), status, '\0');
  // The state follows the name, which may have any character.
  size_t end = status.rfind(") ");
  return end != std::string::npos &&
         (status[end + 2] == 'T' || status[end + 2] == 't');
}

std::string describeFreeze(const std::string &what, double seconds) {
  return concat(what, " has been frozen for ", seconds, " s");
}

void FreezeWatch::hear(int rank) {
  if (rank >= 0 && rank < std::ssize(silences))
    silences[rank] = 0;
}

void FreezeWatch::hurry() {
  patience = std::min(patience, 10.0);
  std::ranges::fill(silences, 0);
  mpirunStopped = 0;
}

std::optional<std::string> FreezeWatch::findFrozen(pid_t mpirun) {
  double now = clock.seconds();
  double passed = now - std::exchange(lastLook, now);
  if (paused)
    return std::nullopt;
  mpirunStopped = isStopped(mpirun) ? mpirunStopped + passed : 0;
  for (double &silence : silences)
    silence += passed;
  auto longest = std::ranges::max_element(silences);
  if (std::max(*longest, mpirunStopped) < patience)
    return std::nullopt;
  if (mpirunStopped > 0)
    return describeFreeze("mpirun", patience);
  int64_t others =
      std::ranges::count_if(
          silences, [&](double silence) { return silence > patience / 2; }) -
      1;
  return concat(
      "rank ", longest - silences.begin(),
      others > 0 ? " and " + counted(others, "other") + " have" : " has",
      " shown no sign of life for ", patience,
      " s: frozen, cut off, or slower to start than --timeout allows");
}

} // namespace epl::runtime
