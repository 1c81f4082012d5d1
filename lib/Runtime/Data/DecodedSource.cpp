// A table that is decoded once into a scratch file. There a cell is its type,
// its rank, its sizes and its values.

#include "Data/DecodedSource.h"

#include "Support/Messages.h"
#include "Support/Threads.h"

#include <algorithm>
#include <cmath>

namespace epl::runtime {
namespace {

ScratchFile &decodedRows() {
  static ScratchFile file;
  return file;
}

bool holdsNan(ElementType type) {
  return type == ElementType::F32 || type == ElementType::F64;
}

/// The integers of tokens and masks mostly need one or two of their bytes.
template <typename T>
ElementType narrowestType(std::string_view bytes, ElementType own) {
  T lowest = 0;
  T highest = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof(T)) {
    lowest = std::min(lowest, numberAt<T>(bytes, at));
    highest = std::max(highest, numberAt<T>(bytes, at));
  }
  if (lowest >= INT8_MIN && highest <= INT8_MAX)
    return ElementType::I8;
  if (lowest >= 0 && highest <= UINT16_MAX)
    return ElementType::U16;
  return std::in_range<int32_t>(lowest) && std::in_range<int32_t>(highest)
             ? ElementType::I32
             : own;
}

} // namespace

DecodedSource::DecodedSource(const std::string &path,
                             const std::vector<ColumnRequest> &requests,
                             DataNotes &notes)
    : RowSource(path), requests(requests), notes(notes) {}

std::vector<std::string>
DecodedSource::select(const std::vector<std::string> &names) {
  std::vector<std::string> chosen;
  for (const ColumnRequest &request : requests) {
    int64_t count = std::ranges::count(names, request.name);
    if (count == 0 && request.isMask)
      continue;
    if (count == 0)
      fail(quote(path), " has no column ", quote(request.name), "; it has ",
           quoteList(names), columnAdvice);
    if (count > 1)
      fail(quote(path), " has the column ", quote(request.name), " twice");
    if (!has(request.name)) {
      chosen.push_back(request.name);
      columns.push_back({request.name});
    }
    columns[placeOf(request.name)].requests.push_back(request);
  }
  return chosen;
}

size_t DecodedSource::placeOf(const std::string &column) const {
  return std::ranges::find(columns, column, &Column::name) - columns.begin();
}

bool DecodedSource::has(const std::string &column) const {
  return placeOf(column) < columns.size();
}

ColumnType DecodedSource::storedType(const std::string &column) const {
  return columns.at(placeOf(column))
      .stored.value_or(ColumnType{ElementType::F32});
}

void DecodedSource::add(std::span<const RowValues> cells, int64_t line) {
  constexpr size_t block = 1 << 18;
  int64_t start = std::ssize(pending);
  for (size_t i = 0; i < columns.size(); ++i)
    addCell(columns[i], cells[i], line);
  index.add({decodedRows().size() + start, std::ssize(pending) - start});
  if (pending.size() >= block)
    finish();
}

void DecodedSource::finish() {
  pulse();
  decodedRows().append(std::as_bytes(std::span(pending)));
  std::string().swap(pending);
}

void DecodedSource::addCell(Column &column, RowValues values, int64_t line) {
  auto describe = [&](const std::string &what) {
    return concat(quote(path), ": column ", quote(column.name), ", row ",
                  index.size(), line > 0 ? concat(" (line ", line, ")") : "",
                  ": ", what);
  };
  if (!values.problem.empty())
    fail(describe(values.problem));
  std::vector<double> nans;
  if (values.missing == RowValues::Missing::All) {
    const auto &type = column.requests.front().type;
    values.shape = type ? type->rowShape : Shape();
    nans.resize(elementCount(values.shape), NAN);
    values.type = ElementType::F64;
    values.data = nans.data();
  }
  bool lacksValues = values.missing != RowValues::Missing::None;
  for (const ColumnRequest &request : column.requests) {
    if (!request.type)
      continue;
    if (lacksValues && !holdsNan(request.type->element))
      fail(describe("a value is missing"));
    if (std::string why = describeMisshape(values, *request.type); !why.empty())
      fail(describe(why));
  }
  if (lacksValues)
    notes.add(DataNotes::Kind::MissingValue,
              [&] { return describe("a missing value is read as NaN"); });

  // Only the cells of JSON, and missing ones, can differ in type.
  if (!column.stored)
    column.stored = {values.type, values.shape};
  else if (column.stored->element != values.type)
    column.stored->element = ElementType::F64;
  store(values);
}

void DecodedSource::store(const RowValues &values) {
  size_t width = byteWidth(values.type);
  std::string_view bytes(static_cast<const char *>(values.data),
                         elementCount(values.shape) * width);
  ElementType type = values.type;
  if (type == ElementType::I64)
    type = narrowestType<int64_t>(bytes, type);
  else if (type == ElementType::I32)
    type = narrowestType<int32_t>(bytes, type);
  pending += static_cast<char>(type);
  pending += static_cast<char>(values.shape.size());
  for (int64_t size : values.shape)
    pending.append(reinterpret_cast<const char *>(&size), sizeof(size));
  if (type == values.type) {
    pending += bytes;
    return;
  }
  // Little-endian, so the first bytes of a small number are all of it.
  size_t kept = byteWidth(type);
  for (size_t at = 0; at < bytes.size(); at += width)
    pending.append(bytes.data() + at, kept);
}

RowValues DecodedSource::valuesOf(int64_t row,
                                  const std::string &column) const {
  // All files share it, so that memory does not grow with their number.
  thread_local struct {
    int64_t offset = -1;
    std::string bytes;
  } last;
  auto [offset, size] = index[row];
  if (last.offset != offset) {
    last.offset = -1;
    last.bytes.resize(size);
    decodedRows().read(offset, std::as_writable_bytes(std::span(last.bytes)));
    last.offset = offset;
  }
  RowValues values;
  size_t at = 0;
  for (size_t i = 0, place = placeOf(column); i <= place; ++i) {
    values.type = numberAt<ElementType>(last.bytes, at++);
    values.shape.resize(numberAt<uint8_t>(last.bytes, at++));
    for (int64_t &length : values.shape) {
      length = numberAt<int64_t>(last.bytes, at);
      at += sizeof(length);
    }
    values.data = last.bytes.data() + at;
    at += elementCount(values.shape) * byteWidth(values.type);
  }
  return values;
}

} // namespace epl::runtime
