// What the environment says of workers that a platform starts one by one.

#include "Workers/Platform.h"

#include "Support/Messages.h"

#include <nlohmann/json.hpp>

#include <charconv>

namespace epl::runtime {
namespace {

constexpr int largestPort = 65535;
constexpr int maxWorkers = 1 << 20;

std::string valueOf(const char *variable) {
  const char *text = std::getenv(variable);
  return text != nullptr ? text : "";
}

int parseNumber(std::string_view what, const std::string &text, int lowest,
                int highest) {
  int value = 0;
  const char *end = text.data() + text.size();
  auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end || value < lowest || value > highest)
    fail(what, " must be a number from ", lowest, " to ", highest, ", not ",
         quote(text));
  return value;
}

int numberIn(const char *variable, int lowest, int highest) {
  return parseNumber(variable, valueOf(variable), lowest, highest);
}

std::string withoutBrackets(const std::string &host) {
  return host.starts_with('[') && host.ends_with(']')
             ? host.substr(1, host.size() - 2)
             : host;
}

Endpoint parseEndpoint(const std::string &text) {
  size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0)
    fail("TF_CONFIG has the address ", quote(text), ", which is not HOST:PORT");
  return {withoutBrackets(text.substr(0, colon)),
          parseNumber("a port in TF_CONFIG", text.substr(colon + 1), 1,
                      largestPort)};
}

std::optional<Platform> parseTfConfig(const nlohmann::json &config) {
  nlohmann::json cluster = config.value("cluster", nlohmann::json::object());
  nlohmann::json task = config.value("task", nlohmann::json::object());
  Platform platform{.variable = "TF_CONFIG", .ownRole = task.value("type", "")};
  int64_t ownIndex = task.value("index", int64_t{0});
  std::vector<std::string> addresses;
  for (const char *role : {"chief", "master", "worker"}) {
    int index = 0;
    for (const std::string &address :
         cluster.value(role, std::vector<std::string>())) {
      if (platform.ownRole == role && index == ownIndex)
        platform.own = static_cast<int>(addresses.size());
      platform.workers.push_back({concat(role, " ", index++)});
      addresses.push_back(address);
    }
  }
  if (platform.ownRole == "evaluator" || platform.ownRole == "ps")
    return platform;
  if (addresses.size() < 2)
    return std::nullopt;
  if (!platform.own)
    fail("TF_CONFIG has no task ", quote(platform.ownRole), " of index ",
         ownIndex, " in its cluster");
  for (size_t i = 0; i < addresses.size(); ++i)
    platform.workers[i].endpoint = parseEndpoint(addresses[i]);
  return platform;
}

std::optional<Platform> fromTfConfig() {
  std::string text = valueOf("TF_CONFIG");
  try {
    return text.empty() ? std::nullopt
                        : parseTfConfig(nlohmann::json::parse(text));
  } catch (const nlohmann::json::exception &) {
    fail("TF_CONFIG is not the JSON of a cluster; correct it, or unset it");
  }
}

std::optional<Platform> fromRank() {
  if (valueOf("RANK").empty() || valueOf("WORLD_SIZE").empty())
    return std::nullopt;
  int size = numberIn("WORLD_SIZE", 1, maxWorkers);
  if (size == 1)
    return std::nullopt;
  Platform platform{.variable = "WORLD_SIZE",
                    .own = numberIn("RANK", 0, size - 1)};
  for (int rank = 0; rank < size; ++rank)
    platform.workers.push_back({concat("worker ", rank)});
  std::string host = withoutBrackets(valueOf("MASTER_ADDR"));
  if (host.empty())
    fail("RANK and WORLD_SIZE are set, but MASTER_ADDR is not");
  // torchrun's own store then listens on MASTER_PORT.
  int shift = valueOf("TORCHELASTIC_USE_AGENT_STORE") == "True" ? 1 : 0;
  platform.workers.front().endpoint = {
      host, numberIn("MASTER_PORT", 1, largestPort - shift) + shift};
  return platform;
}

} // namespace

std::string Endpoint::describe() const {
  bool isIpv6 = host.find(':') != std::string::npos;
  return quote(port == 0 ? host
                         : concat(isIpv6 ? "[" + host + "]" : host, ":", port));
}

bool Platform::isUnderTorchrun() {
  return !valueOf("TORCHELASTIC_RUN_ID").empty();
}

std::optional<Platform> Platform::detect() {
  std::optional<Platform> platform;
  if (!isUnderTorchrun())
    platform = fromTfConfig();
  if (!platform)
    platform = fromRank();
  if (platform)
    platform->runId =
        valueOf("EPL_JOB_TOKEN") + '\0' + valueOf("TORCHELASTIC_RUN_ID");
  return platform;
}

} // namespace epl::runtime
