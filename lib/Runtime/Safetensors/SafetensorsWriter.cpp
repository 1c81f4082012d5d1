// Writes safetensors files.

#include "Safetensors/Safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>

namespace epl::runtime {

SafetensorsWriter::SafetensorsWriter(const std::string &path,
                                     const std::vector<Entry> &entries)
    : file(path), entryOffsets(entries.size()) {
  // The format allows no gaps, so the widest types go first to align them all.
  std::vector<size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) {
    return std::pair(-byteWidth(entries[i].type), i);
  });

  // Hugging Face's loaders look for this mark.
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t end = 0;
  for (size_t i : order) {
    const Entry &entry = entries[i];
    std::string typeName(nameOf(entry.type));
    for (char &letter : typeName)
      letter = static_cast<char>(std::toupper(letter));
    entryOffsets[i] = end;
    end += elementCount(entry.shape) * byteWidth(entry.type);
    header[entry.name] = {{"dtype", typeName},
                          {"shape", entry.shape},
                          {"data_offsets", {entryOffsets[i], end}}};
  }

  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  auto length = static_cast<int64_t>(text.size());
  file.write(0, std::as_bytes(std::span(&length, 1)));
  file.write(8, std::as_bytes(std::span(text)));
  for (int64_t &offset : entryOffsets)
    offset += 8 + length;
}

void SafetensorsWriter::write(size_t entry, int64_t offset,
                              std::span<const std::byte> bytes) {
  file.write(entryOffsets[entry] + offset, bytes);
}

int64_t SafetensorsWriter::dataBytes(const std::vector<Entry> &entries) {
  int64_t bytes = 0;
  for (const Entry &entry : entries)
    bytes += elementCount(entry.shape) * byteWidth(entry.type);
  return bytes;
}

} // namespace epl::runtime
