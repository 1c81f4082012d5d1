// Which machines a job runs on.

#include "Launch/Hosts.h"

#include "Support/Messages.h"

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

} // namespace epl::runtime
