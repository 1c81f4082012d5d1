// Which machines a job runs on.

#ifndef EPL_RUNTIME_LAUNCH_HOSTS_H
#define EPL_RUNTIME_LAUNCH_HOSTS_H

#include <string>
#include <vector>

namespace epl::runtime {

struct Host {
  std::string name;
  int ranks = 0;
};

/// Reads "a,b" or "a:4,b:2". Hosts without a number share the other ranks.
std::vector<Host> parseHosts(const std::string &list, int ranks);

/// As mpirun's --host takes them.
std::string toString(const std::vector<Host> &hosts);

} // namespace epl::runtime

#endif // EPL_RUNTIME_LAUNCH_HOSTS_H
