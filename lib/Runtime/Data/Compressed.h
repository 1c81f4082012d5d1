// Files that gzip or zlib has compressed as a whole.

#ifndef EPL_RUNTIME_DATA_COMPRESSED_H
#define EPL_RUNTIME_DATA_COMPRESSED_H

#include "Support/File.h"

#include <functional>
#include <optional>

namespace epl::runtime {

/// Hands the unpacked bytes to `take`, a piece at a time, while it returns
/// true.
void decompress(const InputFile &file,
                const std::function<bool(std::string_view)> &take);

/// The first unpacked bytes. None if the file is not compressed.
std::optional<std::string> decompressedStart(const InputFile &file);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_COMPRESSED_H
