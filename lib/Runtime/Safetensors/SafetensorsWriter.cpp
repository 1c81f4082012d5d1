// Writes safetensors files.

#include "Safetensors/Safetensors.h"

#include "epl/Support/SafetensorsLayout.h"

namespace epl::runtime {

SafetensorsWriter::SafetensorsWriter(const std::string &path,
                                     const std::vector<Entry> &entries)
    : file(path) {
  std::vector<SafetensorsLayout::Tensor> tensors;
  for (const auto &[name, type, shape] : entries) {
    std::string typeName(nameOf(type));
    for (char &letter : typeName)
      letter = static_cast<char>(std::toupper(letter));
    tensors.push_back({name, typeName, byteWidth(type), shape});
  }
  // Hugging Face's loaders look for this mark.
  SafetensorsLayout layout(tensors, SafetensorsLayout::opening("format", "pt"));
  file.write(0, std::as_bytes(std::span(layout.header)));
  entryOffsets = std::move(layout.offsets);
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
