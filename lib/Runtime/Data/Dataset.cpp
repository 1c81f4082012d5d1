// The chosen columns of several files, as one table.

#include "Data/Dataset.h"

#include "Data/RowSource.h"
#include "Support/Messages.h"

#include <algorithm>

namespace epl::runtime {
namespace {

class RowReader final : public ColumnReader {
public:
  RowReader(int64_t rows, int64_t rowBytes, ReadRow readRow)
      : rows(rows), rowBytes(rowBytes), readRow(std::move(readRow)) {}

  int64_t rowCount() const override { return rows; }

  void read(int64_t first, int64_t count, std::byte *target) override {
    for (int64_t i = 0; i < count; ++i)
      readRow(first + i, target + i * rowBytes);
  }

private:
  int64_t rows;
  int64_t rowBytes;
  ReadRow readRow;
};

} // namespace

std::unique_ptr<ColumnReader> readerOfRows(int64_t rows, const ColumnType &type,
                                           ReadRow readRow) {
  return std::make_unique<RowReader>(rows, type.rowBytes(), std::move(readRow));
}

Dataset::Dataset(const std::vector<std::string> &paths,
                 const std::vector<Request> &columns,
                 const TextOptions &options)
    : requests(columns) {
  if (columns.empty())
    fail("the model reads no column, so its examples cannot be counted");
  std::vector<Table> tables = openTables(paths, columns, options, *remarks);
  for (auto &[path, source] : tables) {
    Part &part = parts.emplace_back(Part{path, std::move(source)});
    for (size_t i = 0; i < columns.size(); ++i) {
      const Request &column = columns[i];
      ColumnType type =
          column.type ? *column.type : part.source->storedType(column.name);
      if (types.size() == i)
        types.push_back(type);
      if (type.element != types[i].element)
        fail("column ", quote(column.name), " is ", nameOf(types[i].element),
             " in ", quote(tables.front().path), " but ", nameOf(type.element),
             " in ", quote(path));

      part.readers.push_back(openColumn(part, i));
      int64_t count = part.readers.back()->rowCount();
      if (count != part.readers.front()->rowCount())
        fail(quote(path), ": column ", quote(column.name), " has ",
             counted(count, "row"), ", but column ",
             quote(columns.front().name), " has ",
             part.readers.front()->rowCount());
      // Such a file shows its shapes only in its rows.
      if (count > 0 && part.source->storesRows())
        part.readers.back()->read(
            0, 1, std::vector<std::byte>(types[i].rowBytes()).data());
    }
    checkLengths(part);
    part.firstRow = rows;
    rows += part.readers.front()->rowCount();
    part.endRow = rows;
  }
}

std::unique_ptr<ColumnReader> Dataset::openColumn(const Part &part,
                                                  size_t column) {
  const Request &request = requests[column];
  if (!request.isMask || part.source->has(request.name))
    return part.source->open(request.name, types[column]);
  const Request &masked = requests[request.asLongAs.value()];
  remarks->add(DataNotes::Kind::MadeMask, [&] {
    return concat(quote(part.path), " has no column ", quote(request.name),
                  ", so every value of ", quote(masked.name), " counts");
  });
  std::shared_ptr lengths = part.source->open(masked.name, masked.type.value());
  return readerOfRows(
      lengths->rowCount(), types[column],
      [lengths, type = types[column]](int64_t row, std::byte *target) {
        padRow(0, {type.element, type.rowShape, 1.0}, target);
        padRow(
            std::min(lengths->length(row).value(), elementCount(type.rowShape)),
            {type.element, type.rowShape, 0.0}, target);
      });
}

/// A row that is too long should stop a run before its first step, and padding
/// would hide that a row's labels do not match its tokens.
void Dataset::checkLengths(const Part &part) const {
  if (!part.source->hasLists() ||
      std::ranges::none_of(
          types, [](const auto &type) { return type.padding.has_value(); }))
    return;
  std::vector<std::byte> bytes;
  for (int64_t row = 0; row < part.readers.front()->rowCount(); ++row) {
    for (size_t i = 0; i < requests.size(); ++i) {
      std::optional<int64_t> own = part.readers[i]->length(row);
      if (!own || !types[i].padding || types[i].rowShape.empty())
        continue;
      // Reading it gives the message.
      if (*own > types[i].rowShape.front()) {
        bytes.resize(types[i].rowBytes());
        part.readers[i]->read(row, 1, bytes.data());
      }
      size_t other = requests[i].asLongAs.value_or(i);
      if (int64_t wanted = part.readers[other]->length(row).value_or(*own);
          wanted != *own)
        fail(quote(part.path), ": column ", quote(requests[i].name), ", row ",
             row, ": it has ", counted(*own, "value"), ", but ",
             quote(requests[other].name), " has ", wanted);
    }
  }
}

void Dataset::gather(std::span<const int64_t> wanted,
                     std::span<const Target> targets) {
  for (int64_t done = 0; done < std::ssize(wanted);) {
    int64_t first = wanted[done];
    Part &part = *std::ranges::upper_bound(parts, first, {}, &Part::endRow);
    // Neighbouring rows take one read.
    int64_t longest =
        part.source->storesRows()
            ? 1
            : std::min(std::ssize(wanted) - done, part.endRow - first);
    int64_t count = 1;
    while (count < longest && wanted[done + count] == first + count)
      ++count;
    for (auto [column, bytes] : targets)
      part.readers[column]->read(first - part.firstRow, count,
                                 bytes + done * types[column].rowBytes());
    done += count;
  }
}

} // namespace epl::runtime
