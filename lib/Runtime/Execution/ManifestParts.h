// What the parsers of a manifest and of its instructions share.

#ifndef EPL_RUNTIME_EXECUTION_MANIFESTPARTS_H
#define EPL_RUNTIME_EXECUTION_MANIFESTPARTS_H

#include "Support/Messages.h"
#include "epl/Runtime/Program.h"
#include "epl/Support/ManifestSchema.h"

#include <nlohmann/json.hpp>

namespace epl::runtime {

/// Throws if a record lacks a field, or has one of the wrong type.
schema::Program decodeManifest(const nlohmann::json &manifest);

/// `names` follow the order of the enumeration.
template <typename Enum>
Enum parseEnum(std::string_view name,
               std::initializer_list<std::string_view> names) {
  const auto *found = std::ranges::find(names, name);
  if (found == names.end())
    fail("unknown value ", quote(name));
  return static_cast<Enum>(found - names.begin());
}

inline ElementType parseType(std::string_view name) {
  std::optional<ElementType> type = parseElementType(name);
  if (!type)
    fail("unknown type ", quote(name));
  return *type;
}

inline const nlohmann::json &optionalList(const nlohmann::json &entry,
                                          const char *key) {
  static const nlohmann::json empty = nlohmann::json::array();
  return entry.contains(key) ? entry[key] : empty;
}

/// Returns `offset`, if those bytes lie within the stage's arena.
inline int64_t inArena(const Stage &stage, int64_t offset, int64_t bytes) {
  if (offset < 0 || bytes < 0 || offset > stage.arenaBytes - bytes)
    fail(bytes, " bytes at offset ", offset, " lie outside the arena");
  return offset;
}

/// Parses a function's instructions, schedule and frame. The program has all
/// its stages, and `stage`, which is one of them, its width and arena.
Function parseFunctionBody(const schema::Function &entry,
                           const ProgramImage &image, const Program &program,
                           const Stage &stage);

/// The program has its learning rates already.
void parseReporting(const nlohmann::json &manifest, Program &program);

/// The program has its state already.
void parseFileRules(const nlohmann::json &manifest, Program &program);

} // namespace epl::runtime

#endif // EPL_RUNTIME_EXECUTION_MANIFESTPARTS_H
