// Open files, and output files that appear whole or not at all.

#ifndef EPL_RUNTIME_SUPPORT_FILE_H
#define EPL_RUNTIME_SUPPORT_FILE_H

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <utility>

namespace epl::runtime {

/// Owns a file descriptor.
class Descriptor {
public:
  explicit Descriptor(int number = -1) : number(number) {}
  Descriptor(Descriptor &&other) noexcept
      : number(std::exchange(other.number, -1)) {}
  Descriptor &operator=(Descriptor &&other) noexcept {
    std::swap(number, other.number);
    return *this;
  }
  ~Descriptor();

  int get() const { return number; }
  explicit operator bool() const { return number >= 0; }

private:
  int number;
};

/// A regular file. It is read rather than mapped, so that none of it stays
/// resident and a file that shrinks is an error rather than a crash.
class InputFile {
public:
  explicit InputFile(const std::string &path);

  const std::string &path() const { return filePath; }
  int64_t size() const { return fileSize; }
  void read(int64_t offset, std::span<std::byte> target) const;
  std::string readText(int64_t offset, int64_t bytes) const;

  /// Differs from that of any other file that the process has opened.
  uint64_t serial() const { return serialNumber; }

protected:
  InputFile(std::string path, Descriptor descriptor);

  std::string filePath;
  Descriptor descriptor;
  int64_t fileSize = 0;
  uint64_t serialNumber;
};

/// Names the user's temporary folder, in ranks whose TMPDIR is the job's own.
inline constexpr const char *scratchFolderVariable = "EPL_TMPDIR";

std::string scratchFolder();

/// A file without a name, in the temporary folder.
class ScratchFile : public InputFile {
public:
  ScratchFile();
  void append(std::span<const std::byte> bytes);
};

/// The little-endian number at that place.
template <typename T>
T numberAt(std::string_view bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(value));
  return value;
}

/// Where the last component leads, even if nothing is there yet.
std::string followLinks(const std::string &start);

/// Until `commit`, nothing changes at the path. A process has one at a time.
class OutputFile {
public:
  explicit OutputFile(const std::string &path);
  ~OutputFile();

  void write(int64_t offset, std::span<const std::byte> bytes);
  void commit();

  /// Fails now if a file of that size could not be written later.
  static void checkWritable(const std::string &path, int64_t bytes);

  /// Removes the unfinished file, if it has a name. For signal handlers.
  static void abandon();

private:
  std::string shownPath;
  /// With symbolic links followed.
  std::string finalPath;
  std::string temporaryPath;
  Descriptor descriptor;
  bool isNamed = false;
};

/// Writes at the descriptor's position. False, with errno set, if it cannot.
bool writeAll(int descriptor, std::span<const std::byte> bytes);

} // namespace epl::runtime

#endif // EPL_RUNTIME_SUPPORT_FILE_H
