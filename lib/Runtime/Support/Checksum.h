// CRC-32C, and the framing of TFRecord files, which is built on it.

#ifndef EPL_RUNTIME_SUPPORT_CHECKSUM_H
#define EPL_RUNTIME_SUPPORT_CHECKSUM_H

#include <cstdint>
#include <span>
#include <string>

namespace epl::runtime {

/// Continues the checksum `soFar`.
uint32_t crc32c(std::span<const std::byte> bytes, uint32_t soFar = 0);

inline std::span<const std::byte> bytesOf(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// The size of a file, and the checksum of about `samples` blocks of it, which
/// are two or more.
std::string fingerprint(const std::string &path, int64_t samples);

/// That of the whole running program, even if its file has been replaced.
std::string fingerprintOfExecutable();

/// As a TFRecord file stores it.
uint32_t maskedCrc32c(std::string_view bytes);

/// Its length, the length's checksum, the payload, and the payload's checksum.
std::string frameRecord(std::string_view payload);

} // namespace epl::runtime

#endif // EPL_RUNTIME_SUPPORT_CHECKSUM_H
