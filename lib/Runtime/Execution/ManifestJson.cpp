// Reads a manifest's records from JSON.

#include "Execution/ManifestParts.h"

namespace epl::runtime {
namespace {

using nlohmann::json;

struct Decoder {
  const json &object;

  template <typename T>
  static void decode(const json &entry, T &value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
      entry.get_to(value);
    } else {
      Decoder decoder{entry};
      value.fields(decoder);
    }
  }
  static void decode(const json &entry, schema::Verbatim &verbatim) {
    verbatim.text = entry.dump();
  }
  template <typename T>
  static void decode(const json &entry, std::optional<T> &value) {
    decode(entry, value.emplace());
  }
  template <typename T>
  static void decode(const json &entry, std::vector<T> &values) {
    for (const json &each : entry)
      decode(each, values.emplace_back());
  }
  template <typename T>
  static void decode(const json &entry, std::map<std::string, T> &values) {
    for (const auto &[name, each] : entry.items())
      decode(each, values[name]);
  }

  void operator()(const char *key, auto &value) const {
    decode(object.at(key), value);
  }

  void optional(const char *key, auto &value) const {
    if (object.contains(key))
      (*this)(key, value);
  }

  template <typename... Records>
  void oneOf(const char *key, std::variant<Records...> &action) const {
    auto op = object.at(key).get<std::string>();
    if (!((op == Records::op &&
           (decode(object, action.template emplace<Records>()), true)) ||
          ...))
      fail("unknown instruction ", quote(op));
  }
};

} // namespace

schema::Program decodeManifest(const json &manifest) {
  schema::Program program;
  Decoder::decode(manifest, program);
  return program;
}

} // namespace epl::runtime
