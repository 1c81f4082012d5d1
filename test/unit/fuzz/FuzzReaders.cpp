// A libFuzzer target: any bytes as a data file give rows or an error.

#include "Data/Dataset.h"
#include "Support/Checksum.h"
#include "Support/Messages.h"

#include <algorithm>
#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

using namespace epl::runtime;

static void readSomeRows(const std::string &path,
                         const std::vector<Dataset::Request> &columns,
                         const TextOptions &options = {}) {
  try {
    Dataset dataset({path}, columns, options);
    for (size_t column = 0; column < columns.size(); ++column) {
      for (int64_t row = 0; row < std::min<int64_t>(dataset.rowCount(), 8);
           ++row) {
        std::vector<std::byte> bytes(dataset.type(column).rowBytes() + 1);
        Dataset::Target target{column, bytes.data()};
        dataset.gather({&row, 1}, {&target, 1});
      }
    }
  } catch (const std::runtime_error &error) {
    if (std::string_view(error.what()).find(quote(path)) == std::string::npos)
      throw;
  }
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  std::string bytes(data, data + size);
  // Random changes would never get past a record's checksum.
  if (bytes.starts_with('\0'))
    bytes = frameRecord(bytes.substr(1));
  Descriptor file(static_cast<int>(syscall(SYS_memfd_create, "", MFD_CLOEXEC)));
  if (!writeAll(file.get(), bytesOf(bytes)))
    std::abort();
  std::string path = concat("/proc/self/fd/", file.get());
  Dataset::Request x{"x", ColumnType{ElementType::F32, {2, 3}}};
  Dataset::Request label{"label", ColumnType{ElementType::I64, {}}};
  readSomeRows(path, {x, label});
  readSomeRows(path, {{"x"}});
  // A .npy file is the column of its name.
  readSomeRows(path, {{concat(file.get())}},
               {.columnNames = {"x", concat(file.get())}});
  return 0;
}
