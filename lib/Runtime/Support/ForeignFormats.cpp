// Files that users take for data or weights, but that cannot be read.

#include "Support/ForeignFormats.h"

#include "Support/Messages.h"

#include <algorithm>

namespace epl::runtime {

void refuseForeignFormat(const InputFile &file) {
  constexpr int64_t window = 1 << 16;
  int64_t bytes = std::min(file.size(), window);
  std::string start = file.readText(0, bytes);
  // A ZIP archive names its members in front of each, and again at its end.
  std::string archive =
      start.starts_with("PK\3\4")
          ? start.substr(0, 256) + file.readText(file.size() - bytes, bytes)
          : "";
  auto holds = [&](const char *name) {
    return archive.find(name) != std::string::npos;
  };
  const char *asCsv = "; save its sheet as CSV";
  const char *asTensors =
      "; write its tensors with safetensors.torch.save_file";
  if (holds("xl/workbook."))
    fail(quote(file.path()), " is an Excel workbook", asCsv);
  if (holds("opendocument.spreadsheet"))
    fail(quote(file.path()), " is an OpenDocument workbook", asCsv);
  if (start.starts_with("\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"))
    fail(quote(file.path()), " is an Office file, such as an .xls workbook",
         asCsv);
  if (holds("/data.pkl") || start.starts_with("\x80\x02\x8a\x0a"))
    fail(quote(file.path()), " is a PyTorch file, as torch.save writes it",
         asTensors);
  if (start.starts_with("\x80\x04\x95") || start.starts_with("\x80\x05\x95"))
    fail(quote(file.path()), " is a Python pickle", asTensors);
  if (start.starts_with("\x89HDF\r\n"))
    fail(quote(file.path()), " is an HDF5 file", asTensors);
}

} // namespace epl::runtime
