// A TFRecord file of tf.train.Example as a table: each feature is a column.

#include "Data/Formats.h"
#include "Data/RecordIndex.h"
#include "Example.pb.h"
#include "Support/Checksum.h"
#include "Support/Messages.h"

namespace epl::runtime {
namespace {

constexpr int64_t headerBytes = 12;
constexpr int64_t footerBytes = 4;
constexpr uint64_t largestRecord = 256 << 20;

struct Values {
  ElementType type;
  const void *data;
  int64_t count;
};

class TfRecordSource final : public ColumnSource {
public:
  explicit TfRecordSource(const std::string &path) : file(path) {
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

  bool storesRows() const override { return true; }

  ColumnType storedType(const std::string &column) const override {
    if (index.size() == 0)
      return {ElementType::F32, {}};
    Values values = valuesOf(0, column);
    return {values.type, values.count == 1 ? Shape{} : Shape{values.count}};
  }

  std::unique_ptr<ColumnReader> open(const std::string &column,
                                     const ColumnType &type) const override {
    return readerOfRows(index.size(), type,
                        [=, this](int64_t row, std::byte *target) {
                          read(row, column, type, target);
                        });
  }

private:
  template <typename... Parts>
  [[noreturn]] void reject(int64_t row, const Parts &...parts) const {
    fail(quote(file.path()), ": row ", row, ": ", parts...);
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

  Values valuesOf(int64_t row, const std::string &column) const {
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
      return {ElementType::F32, feature.floats().values().data(),
              feature.floats().values_size()};
    if (!feature.has_bytes())
      return {ElementType::I64, feature.integers().values().data(),
              feature.integers().values_size()};
    if (feature.bytes().values_size() != 1)
      reject(row, "column ", quote(column), " holds strings, not numbers");
    const auto &raw = feature.bytes().values(0);
    return {ElementType::U8, raw.data(), std::ssize(raw)};
  }

  void read(int64_t row, const std::string &column, const ColumnType &type,
            std::byte *target) const {
    Values values = valuesOf(row, column);
    int64_t wanted = elementCount(type.rowShape);
    auto rejectValues = [&](const auto &...parts) {
      fail(quote(file.path()), ": column ", quote(column), ", row ", row, ": ",
           parts...);
    };
    if (values.count != wanted)
      rejectValues("it has ",
                   counted(values.count,
                           values.type == ElementType::U8 ? "byte" : "value"),
                   ", but must have ", wanted);
    if (wanted == 0)
      return;
    if (auto lost = convertElements(values.type,
                                    static_cast<const std::byte *>(values.data),
                                    type.element, target, wanted))
      rejectValues("the value ", lost->text, " does not fit the model's type ",
                   nameOf(type.element));
  }

  InputFile file;
  RecordIndex index;
};

} // namespace

bool isTfRecordHeader(std::string_view bytes) {
  return maskedCrc32c(bytes.substr(0, 8)) == numberAt<uint32_t>(bytes, 8);
}

std::unique_ptr<ColumnSource> openTfRecordSource(const std::string &path) {
  return std::make_unique<TfRecordSource>(path);
}

} // namespace epl::runtime
