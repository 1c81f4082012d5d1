// Open MPI keeps a file in /dev/shm for each rank until the job ends, and
// leaves it there if its daemon is killed. Once all ranks have mapped the
// files, they need no names.

#ifndef EPL_RUNTIME_COLLECTIVES_MPISEGMENTS_H
#define EPL_RUNTIME_COLLECTIVES_MPISEGMENTS_H

#include <set>
#include <string>

namespace epl::runtime {

class MpiSegments {
public:
  /// The paths of those that this process has mapped.
  static std::set<std::string> findMapped();

  void unlink(std::set<std::string> mapped);

  /// As empty files, since Open MPI complains if it cannot remove them itself.
  void putBackNames() const;

private:
  std::set<std::string> paths;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_COLLECTIVES_MPISEGMENTS_H
