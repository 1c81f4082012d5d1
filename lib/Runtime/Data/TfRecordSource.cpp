// A TFRecord file of tf.train.Example as a table: each feature is a column.

#include "Data/Compressed.h"
#include "Data/Formats.h"
#include "Data/RecordIndex.h"
#include "Data/RowSource.h"
#include "Example.pb.h"
#include "Support/Checksum.h"
#include "Support/Messages.h"

#include <algorithm>

namespace epl::runtime {
namespace {

constexpr int64_t headerBytes = 12;
constexpr int64_t footerBytes = 4;
constexpr uint64_t largestRecord = 256 << 20;

/// Shuffling reads rows in any order, which a compressed stream does not allow.
InputFile unpacked(const InputFile &file) {
  ScratchFile scratch;
  decompress(file, [&](std::string_view bytes) {
    scratch.append(bytesOf(bytes));
    return true;
  });
  return std::move(scratch);
}

class TfRecordSource final : public RowSource {
public:
  TfRecordSource(const std::string &path, bool isCompressed)
      : RowSource(path),
        file(isCompressed ? unpacked(InputFile(path)) : InputFile(path)) {
    for (int64_t offset = 0; offset < file.size();) {
      int64_t row = index.size();
      int64_t room = file.size() - offset - headerBytes - footerBytes;
      if (room < 0)
        reject(row, "the file is truncated");
      std::string header = file.readText(offset, headerBytes);
      if (!isTfRecordHeader(header))
        reject(row, "the checksum of its length is wrong, at byte ", offset);
      auto bytes = numberAt<uint64_t>(header, 0);
      if (bytes > largestRecord)
        reject(row, "it claims ", bytes, " bytes, and the limit is ",
               largestRecord);
      if (std::cmp_greater(bytes, room))
        reject(row, "the file is truncated");
      index.add({offset + headerBytes, static_cast<int64_t>(bytes)});
      offset += headerBytes + bytes + footerBytes;
    }
  }

  bool has(const std::string &column) const override {
    return index.size() == 0 ||
           std::ranges::any_of(
               exampleAt(0).features().entries(),
               [&](const auto &each) { return each.name() == column; });
  }

  ColumnType storedType(const std::string &column) const override {
    if (index.size() == 0)
      return {ElementType::F32, {}};
    RowValues values = valuesOf(0, column);
    return {values.type, values.shape == Shape{1} ? Shape{} : values.shape};
  }

private:
  int64_t rowCount() const override { return index.size(); }

  template <typename... Parts>
  [[noreturn]] void reject(int64_t row, const Parts &...parts) const {
    fail(quote(path), ": row ", row, ": ", parts...);
  }

  const proto::Example &exampleAt(int64_t row) const {
    // All files share it, so that memory does not grow with their number.
    thread_local struct {
      uint64_t file = 0;
      int64_t row = -1;
      std::string bytes;
      proto::Example example;
    } last;
    if (last.file == file.serial() && last.row == row)
      return last.example;
    last.row = -1;
    auto [offset, bytes] = index[row];
    last.bytes.resize(bytes + footerBytes);
    file.read(offset, std::as_writable_bytes(std::span(last.bytes)));
    std::string_view payload(last.bytes.data(), bytes);
    if (maskedCrc32c(payload) != numberAt<uint32_t>(last.bytes, bytes))
      reject(row, "its checksum is wrong, so the file is damaged");
    if (!last.example.ParseFromString(payload))
      reject(row, "it is not a tf.train.Example");
    last.file = file.serial();
    last.row = row;
    return last.example;
  }

  RowValues valuesOf(int64_t row, const std::string &column) const override {
    const auto &entries = exampleAt(row).features().entries();
    auto entry =
        std::find_if(entries.rbegin(), entries.rend(),
                     [&](const auto &each) { return each.name() == column; });
    if (entry == entries.rend()) {
      std::vector<std::string> names;
      for (const auto &each : entries)
        names.emplace_back(each.name());
      reject(row, "it has no column ", quote(column), "; it has ",
             quoteList(names));
    }
    const proto::Example::Feature &feature = entry->feature();
    if (feature.has_floats())
      return {ElementType::F32,
              feature.floats().values().data(),
              {feature.floats().values_size()}};
    if (!feature.has_bytes())
      return {ElementType::I64,
              feature.integers().values().data(),
              {feature.integers().values_size()}};
    if (feature.bytes().values_size() != 1)
      reject(row, "column ", quote(column), " holds strings, not numbers");
    const auto &raw = feature.bytes().values(0);
    return {ElementType::U8, raw.data(), {std::ssize(raw)}};
  }

  InputFile file;
  RecordIndex index;
};

} // namespace

bool isTfRecordHeader(std::string_view bytes) {
  return maskedCrc32c(bytes.substr(0, 8)) == numberAt<uint32_t>(bytes, 8);
}

std::unique_ptr<ColumnSource> openTfRecordSource(const std::string &path,
                                                 bool isCompressed) {
  return std::make_unique<TfRecordSource>(path, isCompressed);
}

} // namespace epl::runtime
