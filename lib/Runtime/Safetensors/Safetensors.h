// Reading and writing safetensors files, a piece at a time.

#ifndef EPL_RUNTIME_SAFETENSORS_SAFETENSORS_H
#define EPL_RUNTIME_SAFETENSORS_SAFETENSORS_H

#include "Support/File.h"
#include "epl/Runtime/ElementType.h"

#include <map>

namespace epl::runtime {

struct StoredTensor {
  /// As the file spells it, for example "F8_E4M3".
  std::string typeName;
  /// None for a type that cannot be read. Such a tensor may still be ignored.
  std::optional<ElementType> type;
  Shape shape;
  /// From the start of the file.
  int64_t offset = 0;
  int64_t bytes = 0;
};

class SafetensorsReader {
public:
  static constexpr int64_t largestHeader = 32 << 20;

  /// Reads and checks the header.
  explicit SafetensorsReader(const std::string &path);

  const std::string &path() const { return file.path(); }
  std::vector<std::string> names() const;
  bool has(const std::string &name) const { return tensors.contains(name); }

  /// Empty if the file has no such entry.
  std::string metadata(const std::string &key) const;

  /// Null if there is none. Fails if its type cannot be read.
  const StoredTensor *find(const std::string &name) const;

  /// Reads the elements [first, first + count) of a tensor that `find` gave.
  /// The index of a lost value counts from the start of the tensor.
  std::optional<LostValue> read(const StoredTensor &tensor, int64_t first,
                                int64_t count, ElementType type,
                                std::byte *target) const;

private:
  InputFile file;
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> notes;
};

class SafetensorsWriter {
public:
  struct Entry {
    std::string name;
    ElementType type;
    Shape shape;
  };

  SafetensorsWriter(const std::string &path, const std::vector<Entry> &entries);

  /// Writes part of an entry's data, `offset` bytes from its start.
  void write(size_t entry, int64_t offset, std::span<const std::byte> bytes);
  void commit() { file.commit(); }

  static int64_t dataBytes(const std::vector<Entry> &entries);

private:
  OutputFile file;
  std::vector<int64_t> entryOffsets;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_SAFETENSORS_SAFETENSORS_H
