// The file formats of data, and telling them apart.

#ifndef EPL_RUNTIME_DATA_FORMATS_H
#define EPL_RUNTIME_DATA_FORMATS_H

#include "Support/File.h"
#include "epl/Runtime/ColumnSource.h"

namespace epl::runtime {

struct ColumnRequest {
  std::string name;
  /// Without one, the column is read as it is stored, alike in all files.
  std::optional<ColumnType> type;
};

/// How to read CSV and TSV. What is not given is found from the file.
struct TextOptions {
  std::optional<char> delimiter;
  std::optional<char> listSeparator;
  std::optional<char> decimalMark;
  /// If not empty, the files have no header.
  std::vector<std::string> columnNames;
};

/// A file, or files side by side, with a row for each example.
struct Table {
  std::string path;
  std::unique_ptr<ColumnSource> source;
};

/// Replaces each pattern by its matches, in byte order. A path that exists is
/// no pattern.
std::vector<std::string> expandGlobs(const std::vector<std::string> &patterns);

std::vector<Table> openTables(const std::vector<std::string> &paths,
                              const std::vector<ColumnRequest> &columns,
                              const TextOptions &options);

std::unique_ptr<ColumnSource>
openTextSource(const std::string &path,
               const std::vector<ColumnRequest> &columns,
               const TextOptions &options);

std::unique_ptr<ColumnSource> openTfRecordSource(const std::string &path);

/// Whether twelve bytes are a record's length and the checksum of that.
bool isTfRecordHeader(std::string_view bytes);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_FORMATS_H
