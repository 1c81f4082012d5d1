// Reads Parquet and Arrow files, a few rows at a time.

#include "Data/ArrowPlugin.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include <algorithm>
#include <sys/mman.h>

namespace epl::runtime {
namespace {

using arrow::Status;

/// Only those that Arrow stores as plain numbers.
std::optional<ElementType> elementTypeOf(arrow::Type::type type) {
  using enum ElementType;
  using Arrow = arrow::Type;
  constexpr std::pair<Arrow::type, ElementType> types[] = {
      {Arrow::BOOL, Bool},  {Arrow::UINT8, U8},       {Arrow::INT8, I8},
      {Arrow::UINT16, U16}, {Arrow::INT16, I16},      {Arrow::UINT32, U32},
      {Arrow::INT32, I32},  {Arrow::UINT64, U64},     {Arrow::INT64, I64},
      {Arrow::FLOAT, F32},  {Arrow::HALF_FLOAT, F16}, {Arrow::DOUBLE, F64}};
  for (auto [theirs, ours] : types)
    if (theirs == type)
      return ours;
  return std::nullopt;
}

/// Flattens one row of a column.
class Cell {
public:
  RowValues read(const arrow::Array &column, int64_t row) {
    bytes.clear();
    values = {};
    if (column.IsNull(row))
      values.missing = RowValues::Missing::All;
    else
      append(column, row, 1, 0);
    values.data = bytes.data();
    return values;
  }

  size_t size() const { return bytes.size(); }

private:
  void append(const arrow::Array &array, int64_t first, int64_t count,
              size_t depth) {
    if (first < 0 || count < 0 || first > array.length() - count) {
      values.problem = "it points past its values, so the file is damaged";
      return;
    }
    switch (array.type_id()) {
    case arrow::Type::EXTENSION:
      return append(*as<arrow::ExtensionArray>(array).storage(), first, count,
                    depth);
    case arrow::Type::LIST:
      return appendLists(as<arrow::ListArray>(array), first, count, depth);
    case arrow::Type::LARGE_LIST:
      return appendLists(as<arrow::LargeListArray>(array), first, count, depth);
    case arrow::Type::FIXED_SIZE_LIST:
      return appendLists(as<arrow::FixedSizeListArray>(array), first, count,
                         depth);
    case arrow::Type::DICTIONARY:
      return appendCodes(as<arrow::DictionaryArray>(array), first, count,
                         depth);
    default:
      appendNumbers(array, first, count);
    }
  }

  template <typename T>
  static const T &as(const arrow::Array &array) {
    return static_cast<const T &>(array);
  }

  bool requireValue(const arrow::Array &array, int64_t i) {
    if (array.IsNull(i))
      values.problem = "a value is missing";
    return values.problem.empty();
  }

  template <typename Lists>
  void appendLists(const Lists &lists, int64_t first, int64_t count,
                   size_t depth) {
    for (int64_t i = first; i < first + count && requireValue(lists, i); ++i) {
      int64_t length = lists.value_length(i);
      if (values.shape.size() == depth)
        values.shape.push_back(length);
      if (values.shape[depth] != length)
        values.problem = unevenLists;
      append(*lists.values(), lists.value_offset(i), length, depth + 1);
    }
  }

  void appendCodes(const arrow::DictionaryArray &codes, int64_t first,
                   int64_t count, size_t depth) {
    for (int64_t i = first; i < first + count && requireValue(codes, i); ++i)
      append(*codes.dictionary(), codes.GetValueIndex(i), 1, depth);
  }

  void appendNumbers(const arrow::Array &array, int64_t first, int64_t count) {
    std::optional<ElementType> type = elementTypeOf(array.type_id());
    if (!type) {
      if (count > 0)
        values.problem = "it holds " + array.type()->name() + ", not numbers";
      return;
    }
    values.type = *type;
    size_t start = bytes.size();
    int width = std::max(array.type()->byte_width(), 1);
    if (type == ElementType::Bool)
      for (int64_t i = first; i < first + count; ++i)
        bytes.push_back(as<arrow::BooleanArray>(array).Value(i) ? 1 : 0);
    else if (count > 0)
      bytes.append(
          array.data()->GetValues<char>(1, (array.offset() + first) * width),
          count * width);
    for (int64_t i = 0; array.null_bitmap() && i < count; ++i) {
      if (!arrow::is_floating(array.type_id())) {
        requireValue(array, first + i);
      } else if (array.IsNull(first + i)) {
        // All bits set is a NaN of any width.
        bytes.replace(start + i * width, width, width, '\xff');
        values.missing = RowValues::Missing::Some;
      }
    }
  }

  RowValues values;
  std::string bytes;
};

class Scanner {
public:
  explicit Scanner(const ArrowScan &scan) : scan(scan) {}

  Status run() {
    ARROW_ASSIGN_OR_RAISE(auto file, arrow::io::ReadableFile::Open(scan.path));
    ARROW_ASSIGN_OR_RAISE(auto start, file->ReadAt(0, 6));
    std::string magic = start->ToString();
    if (magic.starts_with("PAR"))
      return scanParquet(file);
    return scanIpc(/*isStream=*/magic != "ARROW1");
  }

private:
  bool isChosen(const std::string &name) const {
    return std::ranges::count(chosen, name) > 0;
  }

  Status scanParquet(const std::shared_ptr<arrow::io::ReadableFile> &file) {
    // By default, a whole row group would be read at once.
    parquet::ReaderProperties pages(pool);
    pages.enable_buffered_stream();
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties properties(/*use_threads=*/false);
    properties.set_pre_buffer(false);
    parquet::arrow::FileReaderBuilder builder;
    ARROW_RETURN_NOT_OK(builder.Open(file, pages));
    ARROW_ASSIGN_OR_RAISE(
        auto reader,
        builder.memory_pool(pool)->properties(properties)->Build());
    std::shared_ptr<arrow::Schema> schema;
    ARROW_RETURN_NOT_OK(reader->GetSchema(&schema));
    chosen = scan.select(schema->field_names());

    auto metadata = reader->parquet_reader()->metadata();
    std::vector<int> leaves;
    for (int i = 0; i < metadata->num_columns(); ++i)
      if (isChosen(metadata->schema()->GetColumnRoot(i)->name()))
        leaves.push_back(i);
    for (int i = 0; i < metadata->num_row_groups(); ++i) {
      constexpr double valuesAtOnce = 1 << 17;
      auto group = metadata->RowGroup(i);
      double count = 1;
      for (int leaf : leaves)
        count += static_cast<double>(group->ColumnChunk(leaf)->num_values());
      reader->set_batch_size(static_cast<int64_t>(
          std::clamp(valuesAtOnce * group->num_rows() / count, 1.0, 4096.0)));
      ARROW_ASSIGN_OR_RAISE(auto batches,
                            reader->GetRecordBatchReader({i}, leaves));
      ARROW_RETURN_NOT_OK(addBatches(*batches));
    }
    return Status::OK();
  }

  /// The file is mapped, since one record batch may be all of it.
  Status scanIpc(bool isStream) {
    ARROW_ASSIGN_OR_RAISE(auto file, arrow::io::MemoryMappedFile::Open(
                                         scan.path, arrow::io::FileMode::READ));
    ARROW_ASSIGN_OR_RAISE(int64_t size, file->GetSize());
    ARROW_ASSIGN_OR_RAISE(mapping, file->ReadAt(0, size));
    arrow::ipc::IpcReadOptions options;
    options.memory_pool = pool;
    options.use_threads = false;
    auto choose = [&](const arrow::Schema &schema) {
      chosen = scan.select(schema.field_names());
      for (int i = 0; i < schema.num_fields(); ++i)
        if (isChosen(schema.field(i)->name()))
          options.included_fields.push_back(i);
    };
    if (isStream) {
      using Reader = arrow::ipc::RecordBatchStreamReader;
      ARROW_RETURN_NOT_OK(file->Seek(0));
      ARROW_ASSIGN_OR_RAISE(auto reader, Reader::Open(file, options));
      choose(*reader->schema());
      ARROW_RETURN_NOT_OK(file->Seek(0));
      ARROW_ASSIGN_OR_RAISE(reader, Reader::Open(file, options));
      return addBatches(*reader);
    }
    using Reader = arrow::ipc::RecordBatchFileReader;
    ARROW_ASSIGN_OR_RAISE(auto reader, Reader::Open(file, options));
    choose(*reader->schema());
    ARROW_ASSIGN_OR_RAISE(reader, Reader::Open(file, options));
    for (int i = 0; i < reader->num_record_batches(); ++i) {
      ARROW_ASSIGN_OR_RAISE(auto batch, reader->ReadRecordBatch(i));
      ARROW_RETURN_NOT_OK(addBatch(*batch));
    }
    return Status::OK();
  }

  Status addBatches(arrow::RecordBatchReader &reader) {
    while (true) {
      ARROW_ASSIGN_OR_RAISE(auto batch, reader.Next());
      if (!batch)
        return Status::OK();
      ARROW_RETURN_NOT_OK(addBatch(*batch));
    }
  }

  Status addBatch(const arrow::RecordBatch &batch) {
    ARROW_RETURN_NOT_OK(batch.Validate());
    arrow::ArrayVector columns;
    for (const std::string &name : chosen)
      if (!columns.emplace_back(batch.GetColumnByName(name)))
        return Status::Invalid("a batch lacks a column of the schema");
    std::vector<Cell> cells(columns.size());
    std::vector<RowValues> values(columns.size());
    for (int64_t row = 0; row < batch.num_rows(); ++row) {
      for (size_t i = 0; i < columns.size(); ++i) {
        values[i] = cells[i].read(*columns[i], row);
        touched += cells[i].size() + sizeof(int64_t);
      }
      scan.addRow(values);
      releasePages();
    }
    return Status::OK();
  }

  /// Otherwise all of a mapped file would become resident.
  void releasePages() {
    constexpr size_t allowance = 1 << 20;
    if (!mapping || touched < allowance)
      return;
    madvise(const_cast<uint8_t *>(mapping->data()), mapping->size(),
            MADV_DONTNEED);
    touched = 0;
  }

  const ArrowScan &scan;
  /// Arrow's own allocator keeps what it has once had.
  arrow::MemoryPool *pool = arrow::system_memory_pool();
  std::vector<std::string> chosen;
  std::shared_ptr<arrow::Buffer> mapping;
  size_t touched = 0;
};

} // namespace

bool eplScanArrowFile(const ArrowScan &scan, std::string &damage) {
  try {
    Status status = Scanner(scan).run();
    damage = status.message();
    return status.ok();
  } catch (const parquet::ParquetException &error) {
    damage = error.what();
    return false;
  }
}

} // namespace epl::runtime
