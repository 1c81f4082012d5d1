// The chosen columns of several files, as one table.

#include "Data/Dataset.h"

#include "Support/Messages.h"

#include <algorithm>

namespace epl::runtime {

Dataset::Dataset(const std::vector<std::string> &paths,
                 const std::vector<Request> &columns) {
  if (columns.empty())
    fail("the model reads no column, so its examples cannot be counted");
  for (const std::string &path : paths) {
    Part &part = parts.emplace_back(Part{openSafetensorsSource(path)});
    for (size_t i = 0; i < columns.size(); ++i) {
      const Request &column = columns[i];
      ColumnType stored = part.source->storedType(column.name);
      if (types.size() == i)
        types.push_back(column.type.value_or(stored));
      if (!column.type && stored.element != types[i].element)
        fail("column ", quote(column.name), " is ", nameOf(types[i].element),
             " in ", quote(paths.front()), " but ", nameOf(stored.element),
             " in ", quote(path));

      part.readers.push_back(part.source->open(column.name, types[i]));
      int64_t count = part.readers.back()->rowCount();
      if (count != part.readers.front()->rowCount())
        fail(quote(path), ": column ", quote(column.name), " has ",
             counted(count, "row"), ", but column ",
             quote(columns.front().name), " has ",
             part.readers.front()->rowCount());
    }
    part.firstRow = rows;
    rows += part.readers.front()->rowCount();
    part.endRow = rows;
  }
}

void Dataset::gather(size_t column, std::span<const int64_t> wanted,
                     std::byte *target) {
  int64_t rowBytes = types[column].rowBytes();
  while (!wanted.empty()) {
    int64_t first = wanted.front();
    Part &part = *std::ranges::upper_bound(parts, first, {}, &Part::endRow);
    // Neighbouring rows take one read.
    int64_t longest =
        std::min<int64_t>(std::ssize(wanted), part.endRow - first);
    int64_t count = 1;
    while (count < longest && wanted[count] == first + count)
      ++count;
    part.readers[column]->read(first - part.firstRow, count, target);
    target += count * rowBytes;
    wanted = wanted.subspan(count);
  }
}

} // namespace epl::runtime
