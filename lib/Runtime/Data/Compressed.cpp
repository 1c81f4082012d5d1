// Files that gzip or zlib has compressed as a whole.

#include "Data/Compressed.h"

#include "Support/Messages.h"

#include <zlib.h>

#include <memory>

namespace epl::runtime {

void decompress(const InputFile &file,
                const std::function<bool(std::string_view)> &take) {
  constexpr int64_t piece = 1 << 16;
  constexpr int eitherHeader = 32;
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + eitherHeader) != Z_OK)
    throw std::bad_alloc();
  std::unique_ptr<z_stream, int (*)(z_streamp)> closer(&stream, inflateEnd);
  std::string packed;
  std::string plain(piece, '\0');
  for (int64_t offset = 0;;) {
    if (stream.avail_in == 0) {
      packed = file.readText(offset, std::min(piece, file.size() - offset));
      offset += std::ssize(packed);
      stream.next_in = reinterpret_cast<Bytef *>(packed.data());
      stream.avail_in = packed.size();
    }
    stream.next_out = reinterpret_cast<Bytef *>(plain.data());
    stream.avail_out = piece;
    int status = inflate(&stream, Z_NO_FLUSH);
    if (size_t made = piece - stream.avail_out;
        made > 0 && !take({plain.data(), made}))
      return;
    if (status == Z_STREAM_END && stream.avail_in == 0 && offset == file.size())
      return;
    // Joined gzip files are one.
    if (status == Z_STREAM_END)
      inflateReset(&stream);
    else if (status != Z_OK)
      fail(quote(file.path()), " cannot be decompressed: it is ",
           status == Z_BUF_ERROR ? "truncated" : "damaged");
  }
}

std::optional<std::string> decompressedStart(const InputFile &file) {
  constexpr size_t enough = 64;
  if (file.size() < 2)
    return std::nullopt;
  std::string magic = file.readText(0, 2);
  bool isGzip = magic == "\x1f\x8b";
  if (!isGzip && (magic[0] & 0xf) != Z_DEFLATED)
    return std::nullopt;
  std::string start;
  try {
    decompress(file, [&](std::string_view bytes) {
      start += bytes.substr(0, enough);
      return start.size() < enough;
    });
  } catch (const std::runtime_error &) {
    if (isGzip)
      throw;
    // The two bytes of zlib's header may also begin a text.
    if (start.empty())
      return std::nullopt;
  }
  return start;
}

} // namespace epl::runtime
