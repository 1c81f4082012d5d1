// Which machines a job runs on.

#include "Launch/Hosts.h"

#include "Support/Messages.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>

namespace epl::runtime {
namespace {

bool hasOnly(std::string_view text, std::string_view signs) {
  return !text.empty() && std::ranges::all_of(text, [&](char sign) {
    return std::isalnum(static_cast<unsigned char>(sign)) != 0 ||
           signs.find(sign) != std::string::npos;
  });
}

void shareRanks(std::vector<Host> &hosts, int ranks) {
  int64_t sharers = std::ranges::count(hosts, 0, &Host::ranks);
  int64_t left = ranks;
  for (const Host &host : hosts)
    left -= host.ranks;
  for (Host &host : hosts) {
    if (host.ranks == 0 && left > 0) {
      host.ranks = static_cast<int>((left + sharers - 1) / sharers);
      left -= host.ranks;
      --sharers;
    }
  }
}

std::string quoteForShell(const std::string &word) {
  if (hasOnly(word, "._-/=:,@+"))
    return word;
  std::string text = "'";
  for (char sign : word)
    text += sign == '\'' ? R"('\'')" : std::string(1, sign);
  return text + "'";
}

/// Those that train, without their ports.
std::vector<std::string> workersInConfig(const char *text) {
  std::vector<std::string> workers;
  try {
    nlohmann::json cluster =
        nlohmann::json::parse(text).value("cluster", nlohmann::json::object());
    for (const char *role : {"chief", "master", "worker"})
      for (const std::string &address :
           cluster.value(role, std::vector<std::string>()))
        workers.push_back(address.substr(0, address.rfind(':')));
  } catch (const nlohmann::json::exception &) {
    fail("TF_CONFIG is not the JSON of a cluster; correct it, or unset it");
  }
  return workers;
}

} // namespace

std::vector<Host> parseHosts(const std::string &list, int ranks) {
  std::vector<Host> hosts;
  std::istringstream entries(list + ",");
  for (std::string entry; std::getline(entries, entry, ',');) {
    size_t colon = std::min(entry.find(':'), entry.size());
    Host &host = hosts.emplace_back(Host{entry.substr(0, colon)});
    const char *end = entry.data() + entry.size();
    if (!hasOnly(host.name, "._-@") || host.name.front() == '-' ||
        (colon < entry.size() &&
         (std::from_chars(&entry[colon + 1], end, host.ranks).ptr != end ||
          host.ranks < 1)))
      fail("--hosts takes a list such as a,b or a:4,b:2, and cannot read ",
           quote(entry));
    if (std::ranges::count(hosts, host.name, &Host::name) > 1)
      fail("--hosts names ", quote(host.name), " twice");
  }
  shareRanks(hosts, ranks);
  int64_t total = 0;
  for (const Host &host : hosts)
    total += std::max(host.ranks, 1);
  if (total != ranks)
    fail("--hosts makes ", counted(total, "rank"),
         ", but this executable was compiled for ", ranks);
  return hosts;
}

std::string toString(const std::vector<Host> &hosts) {
  std::string text;
  for (const Host &host : hosts)
    text += concat(text.empty() ? "" : ",", host.name, ":", host.ranks);
  return text;
}

void refuseSeparateWorkers(int ranks,
                           const std::vector<std::string> &arguments) {
  const char *config = std::getenv("TF_CONFIG");
  if (config == nullptr || *config == '\0')
    return;
  std::vector<std::string> workers = workersInConfig(config);
  if (workers.size() < 2)
    return;
  std::vector<Host> hosts;
  for (const std::string &name : workers)
    if (std::ranges::count(hosts, name, &Host::name) == 0 &&
        std::ssize(hosts) < ranks)
      hosts.push_back({name});
  shareRanks(hosts, ranks);
  std::string command =
      concat("mpirun -n ", ranks, " --host ", quoteForShell(toString(hosts)));
  for (const std::string &word : arguments)
    command += " " + quoteForShell(word);
  fail("TF_CONFIG names ", workers.size(),
       " workers, which would each run a separate job; run this on one of them "
       "only: ",
       command);
}

} // namespace epl::runtime
