// The socket between each rank of a local job and its supervisor. It goes past
// mpirun, which would reinterpret arguments and hide the user's terminal.

#ifndef EPL_RUNTIME_LAUNCH_SUPERVISORLINK_H
#define EPL_RUNTIME_LAUNCH_SUPERVISORLINK_H

#include "Support/File.h"

#include <optional>
#include <sys/types.h>
#include <vector>

namespace epl::runtime {

/// Names the job's private folder, in the ranks that the executable starts.
inline constexpr const char *jobFolderVariable = "EPL_JOB_FOLDER";

/// Holds the arguments, in hexadecimal, in the ranks of --hosts. Their reports
/// go to standard error instead, each on a line after the mark.
inline constexpr const char *argumentsVariable = "EPL_ARGUMENTS";
inline constexpr std::string_view reportMark = "epl-report:";

std::string encodeArguments(const std::vector<std::string> &arguments);

/// The first byte of what a rank sends. Text follows.
enum class Report : char {
  Rank = 'r',
  Heartbeat = 'h',
  Failed = 'f',
  Lost = 'l',
  Stopped = 's',
  Done = 'd'
};

/// The rank's end.
class SupervisorLink {
public:
  /// None unless the executable started this process. Otherwise it now has the
  /// user's standard input and output, sends heartbeats, and dies with mpirun.
  static std::optional<SupervisorLink> connect(int rank);

  std::vector<std::string> arguments() const;

  /// Until now standard error went to mpirun's log, which hides MPI's banners.
  void adoptStandardError() const;

  void send(Report report, std::string_view text = {}) const;

private:
  void startHeartbeat() const;

  int rank = 0;
  std::string folder;
  Descriptor socket;
  Descriptor standardError;
};

/// The supervisor's end.
struct RankLink {
  Descriptor socket;
  pid_t process = 0;

  /// Offers `arguments` to the ranks, and returns the socket to accept them on.
  static Descriptor listen(const std::string &folder,
                           const std::vector<std::string> &arguments);

  /// Hands the rank the three standard streams.
  static RankLink accept(const Descriptor &listener);

  /// Empty once the rank has ended.
  std::string receive() const;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_LAUNCH_SUPERVISORLINK_H
