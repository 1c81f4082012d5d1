// What the hand-written programs share.

#ifndef EPL_TEST_UNIT_RUNTIME_TOYMANIFEST_H
#define EPL_TEST_UNIT_RUNTIME_TOYMANIFEST_H

#include <nlohmann/json.hpp>

#include <cstdlib>

namespace toy {

using nlohmann::json;

constexpr int64_t batch = 24;
constexpr int64_t width = 4;

inline json setting(const char *name, const char *otherwise) {
  const char *text = std::getenv(name);
  return json::parse(text != nullptr ? text : otherwise);
}

inline json tensor(const char *name, const char *type,
                   const std::vector<int64_t> &shape, size_t offset,
                   json more = json::object()) {
  more.update(
      {{"name", name}, {"dtype", type}, {"shape", shape}, {"offset", offset}});
  return more;
}

inline json scalar(const char *kind, size_t offset, int index = 0) {
  return {
      {"op", "scalar"}, {"kind", kind}, {"index", index}, {"offset", offset}};
}

} // namespace toy

#endif // EPL_TEST_UNIT_RUNTIME_TOYMANIFEST_H
