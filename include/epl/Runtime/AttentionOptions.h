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
        low(-std::clamp(attributes.value("window_left", queries), -keys,
                        queries)),
        high(
            std::clamp(attributes.value("window_right", keys), -queries, keys)),
        inputCount(fixedInputs) {
    if (attributes.at("causal"))
      high = std::min<int64_t>(high, 0);
    if (attributes.at("has_bias"))
      bias = takeInputs(1);
    if (dropout > 0)
      randomKey = takeInputs(2);
    if (attributes.value("has_segments", false))
      segments = takeInputs(2);
  }

  float scale, dropout;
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
