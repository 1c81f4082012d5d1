// What the environment says of workers that a platform starts one by one.

#ifndef EPL_RUNTIME_WORKERS_PLATFORM_H
#define EPL_RUNTIME_WORKERS_PLATFORM_H

#include <optional>
#include <string>
#include <vector>

namespace epl::runtime {

struct Endpoint {
  /// A name, or an address of either family.
  std::string host;
  /// 0 for any free one.
  int port = 0;

  /// In quotes, for a message.
  std::string describe() const;
};

struct Platform {
  struct Member {
    /// "worker 2"
    std::string name;
    /// The first always has one.
    std::optional<Endpoint> endpoint;
  };

  /// The variable that told of it.
  std::string variable;
  /// Those that train.
  std::vector<Member> workers;
  /// None for a task that does not train, such as an evaluator.
  std::optional<int> own;
  std::string ownRole;
  /// What tells this job from others of the same program and flags.
  std::string runId;

  /// None unless this process is one of several that were started apart. Fails
  /// if the variables are wrong.
  static std::optional<Platform> detect();

  static bool isUnderTorchrun();
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_WORKERS_PLATFORM_H
