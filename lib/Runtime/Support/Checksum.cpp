// CRC-32C, and the framing of TFRecord files, which is built on it.

#include "Support/Checksum.h"

#include "Support/File.h"
#include "Support/Messages.h"

#include <absl/crc/crc32c.h>

#include <bit>

namespace epl::runtime {

uint32_t crc32c(std::span<const std::byte> bytes, uint32_t soFar) {
  return static_cast<uint32_t>(absl::ExtendCrc32c(
      absl::crc32c_t{soFar},
      {reinterpret_cast<const char *>(bytes.data()), bytes.size()}));
}

std::string fingerprint(const std::string &path, int64_t samples) {
  constexpr int64_t block = 1 << 16;
  InputFile file(path);
  int64_t stride = std::max(block, (file.size() - block) / (samples - 1));
  uint32_t checksum = 0;
  for (int64_t at = 0; at < file.size(); at += stride)
    checksum =
        crc32c(bytesOf(file.readText(at, std::min(block, file.size() - at))),
               checksum);
  return concat(file.size(), " ", checksum);
}

std::string fingerprintOfExecutable() {
  return fingerprint("/proc/self/exe", INT64_MAX);
}

uint32_t maskedCrc32c(std::string_view bytes) {
  return std::rotr(crc32c(bytesOf(bytes)), 15) + 0xa282ead8U;
}

std::string frameRecord(std::string_view payload) {
  std::string record;
  auto append = [&](auto number) {
    record.append(reinterpret_cast<const char *>(&number), sizeof(number));
  };
  append(uint64_t{payload.size()});
  append(maskedCrc32c(record));
  record += payload;
  append(maskedCrc32c(payload));
  return record;
}

} // namespace epl::runtime
