// The header of a safetensors file, for the compiler and the runtime alike.

#ifndef EPL_SUPPORT_SAFETENSORSLAYOUT_H
#define EPL_SUPPORT_SAFETENSORSLAYOUT_H

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

namespace epl {

struct SafetensorsLayout {
  struct Tensor {
    /// In UTF-8.
    std::string name;
    /// As the format spells it, such as "BF16".
    std::string typeName;
    int64_t elementBytes;
    std::vector<int64_t> shape;
  };

  /// How the JSON of every header with this metadata begins.
  static std::string opening(const std::string &key, const std::string &value) {
    return R"({"__metadata__":)" + nlohmann::json{{key, value}}.dump();
  }

  SafetensorsLayout(const std::vector<Tensor> &tensors, std::string opening)
      : header(std::move(opening)), offsets(tensors.size()) {
    // The format allows no gaps, so the widest types go first to align them.
    std::vector<size_t> order(tensors.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t i) {
      return std::pair(-tensors[i].elementBytes, i);
    });
    for (size_t i : order) {
      const auto &[name, typeName, elementBytes, shape] = tensors[i];
      offsets[i] = fileBytes;
      fileBytes += std::accumulate(shape.begin(), shape.end(), elementBytes,
                                   std::multiplies<>());
      nlohmann::json entry = {{"dtype", typeName},
                              {"shape", shape},
                              {"data_offsets", {offsets[i], fileBytes}}};
      header += "," + nlohmann::json(name).dump() + ":" + entry.dump();
    }
    header += "}";
    uint64_t length = (header.size() + 7) / 8 * 8;
    header.resize(length, ' ');
    header.insert(0, reinterpret_cast<const char *>(&length), sizeof(length));
    for (int64_t &offset : offsets)
      offset += std::ssize(header);
    fileBytes += std::ssize(header);
  }

  /// All bytes before the first tensor.
  std::string header;
  /// Of each tensor, from the start of the file.
  std::vector<int64_t> offsets;
  int64_t fileBytes = 0;
};

} // namespace epl

#endif // EPL_SUPPORT_SAFETENSORSLAYOUT_H
