// The attributes of attention's library calls, as every target reads them.
// docs/attention.md has the contract.

#ifndef EPL_RUNTIME_ATTENTIONOPTIONS_H
#define EPL_RUNTIME_ATTENTIONOPTIONS_H

#include <nlohmann/json.hpp>

#include <algorithm>
#include <optional>

namespace epl::runtime {

struct AttentionOptions {
  /// `fixedInputs` counts those before the optional ones.
  AttentionOptions(const nlohmann::json &attributes, size_t fixedInputs,
                   int64_t queries, int64_t keys)
      : scale(attributes.at("scale")), dropout(attributes.at("dropout")),
        hasBlocks(attributes.contains("all_queries")),
        allQueries(attributes.value("all_queries", queries)),
        low(-std::clamp(attributes.value("window_left", allQueries), -keys,
                        allQueries)),
        high(std::clamp(attributes.value("window_right", keys), -allQueries,
                        keys)),
        inputCount(fixedInputs) {
    if (attributes.at("causal"))
      high = std::min<int64_t>(high, 0);
    if (attributes.at("has_bias"))
      bias = takeInputs(1);
    if (dropout > 0 || hasBlocks)
      randomKey = takeInputs(2);
    if (attributes.value("has_segments", false))
      segments = takeInputs(2);
  }

  float scale, dropout;
  /// Whether each head is a block of `allQueries`. The positions then have a
  /// second column with its first query, from which i counts.
  bool hasBlocks;
  int64_t allQueries;
  /// Key j is visible to query i only where low <= j - i <= high.
  int64_t low, high;
  /// Numbers of inputs. The positions follow the random key, and the keys'
  /// segments follow the queries'.
  std::optional<size_t> bias, randomKey, segments;
  size_t inputCount;

private:
  size_t takeInputs(size_t count) { return (inputCount += count) - count; }
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_ATTENTIONOPTIONS_H
