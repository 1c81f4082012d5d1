// Open files, and output files that appear whole or not at all.

#include "Support/File.h"

#include "Support/Messages.h"
#include "Support/Threads.h"

#include <atomic>
#include <cerrno>
#include <chrono>
#include <fcntl.h>
#include <filesystem>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

namespace epl::runtime {
namespace {

namespace fs = std::filesystem;

std::atomic<const char *> unfinishedPath = nullptr;
std::atomic<uint64_t> filesOpened = 0;

fs::path folderOf(const fs::path &path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

} // namespace

std::string followLinks(const std::string &start) {
  constexpr int maxLinks = 40;
  fs::path path = start;
  std::error_code error;
  for (int i = 0; i < maxLinks && fs::is_symlink(path, error); ++i)
    path = path.parent_path() / fs::read_symlink(path, error);
  return path;
}

Descriptor::~Descriptor() {
  if (number >= 0)
    close(number);
}

bool writeAll(int descriptor, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count >= 0)
      bytes = bytes.subspan(count);
    else if (errno != EINTR)
      return false;
  }
  return true;
}

InputFile::InputFile(std::string path, Descriptor descriptor)
    : filePath(std::move(path)), descriptor(std::move(descriptor)),
      serialNumber(++filesOpened) {}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
InputFile::InputFile(const std::string &path)
    : InputFile(path, Descriptor(open(path.c_str(),
                                      O_RDONLY | O_CLOEXEC | O_NONBLOCK))) {
  struct stat status{};
  if (!descriptor || fstat(descriptor.get(), &status) != 0)
    failWithErrno("cannot read", path);
  if (!S_ISREG(status.st_mode))
    fail("cannot read ", quote(path), ": it is not a regular file");
  fileSize = status.st_size;
}

void InputFile::read(int64_t offset, std::span<std::byte> target) const {
  pulse();
  while (!target.empty()) {
    ssize_t count =
        pread(descriptor.get(), target.data(), target.size(), offset);
    if (count == 0)
      fail(quote(filePath), " became shorter while it was being read");
    if (count < 0 && errno != EINTR)
      failWithErrno("cannot read", filePath);
    if (count > 0) {
      target = target.subspan(count);
      offset += count;
    }
  }
}

std::string InputFile::readText(int64_t offset, int64_t bytes) const {
  std::string text(bytes, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string scratchFolder() {
  for (const char *name : {scratchFolderVariable, "TMPDIR"})
    if (const char *folder = std::getenv(name);
        folder != nullptr && *folder != '\0')
      return folder;
  return "/tmp";
}

ScratchFile::ScratchFile() : InputFile(scratchFolder(), Descriptor()) {
  std::string name = filePath + "/epl-XXXXXX";
  descriptor = Descriptor(mkostemp(name.data(), O_CLOEXEC));
  if (!descriptor)
    failWithErrno("cannot write a temporary file (see TMPDIR) in", filePath);
  unlink(name.c_str());
}

void ScratchFile::append(std::span<const std::byte> bytes) {
  if (!writeAll(descriptor.get(), bytes))
    failWithErrno("cannot write a temporary file (see TMPDIR) in", filePath);
  fileSize += std::ssize(bytes);
}

OutputFile::OutputFile(const std::string &path)
    : shownPath(path), finalPath(followLinks(path)) {
  struct stat status{};
  bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode))
    fail("cannot write ", quote(path), ": it is not a regular file");
  if (exists ? access(path.c_str(), W_OK) != 0 : errno != ENOENT)
    failWithErrno("cannot write", path);

  fs::path folder = folderOf(finalPath);
  auto now = std::chrono::system_clock::now().time_since_epoch().count();
  temporaryPath = folder / concat(".epl-", getpid(), "-", now, ".tmp");

  // A file without a name vanishes even after SIGKILL. NFS has no such files.
  constexpr mode_t usualMode = 0666;
  descriptor = Descriptor(
      open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, usualMode));
  unfinishedPath = temporaryPath.c_str();
  if (!descriptor) {
    isNamed = true;
    descriptor =
        Descriptor(open(temporaryPath.c_str(),
                        O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, usualMode));
  }
  if (!descriptor) {
    unfinishedPath = nullptr;
    failWithErrno("cannot write", path);
  }
  if (exists)
    fchmod(descriptor.get(), status.st_mode & ACCESSPERMS);
}

OutputFile::~OutputFile() {
  if (isNamed)
    unlink(temporaryPath.c_str());
  unfinishedPath = nullptr;
}

void OutputFile::write(int64_t offset, std::span<const std::byte> bytes) {
  pulse();
  if (lseek(descriptor.get(), offset, SEEK_SET) < 0 ||
      !writeAll(descriptor.get(), bytes))
    failWithErrno("cannot write", shownPath);
}

void OutputFile::commit() {
  if (fsync(descriptor.get()) != 0)
    failWithErrno("cannot write", shownPath);
  // Linking cannot replace a file, so an unnamed one goes by way of a name.
  std::string self = concat("/proc/self/fd/", descriptor.get());
  if (!isNamed && linkat(AT_FDCWD, self.c_str(), AT_FDCWD,
                         temporaryPath.c_str(), AT_SYMLINK_FOLLOW) != 0)
    failWithErrno("cannot write", shownPath);
  isNamed = true;
  if (rename(temporaryPath.c_str(), finalPath.c_str()) != 0)
    failWithErrno("cannot write", shownPath);
  isNamed = false;

  Descriptor folder(open(folderOf(finalPath).c_str(), O_RDONLY | O_CLOEXEC));
  if (folder)
    fsync(folder.get());
}

void OutputFile::checkWritable(const std::string &path, int64_t bytes) {
  OutputFile trial(path);
  struct statvfs disk{};
  // Some network file systems report no size at all.
  if (fstatvfs(trial.descriptor.get(), &disk) != 0 || disk.f_blocks == 0)
    return;
  uint64_t available =
      (geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize;
  if (std::cmp_less(available, bytes))
    fail("cannot write ", quote(path), ": it needs ", bytes,
         " bytes, and its disk has ", available, " free");
}

void OutputFile::abandon() {
  if (const char *path = unfinishedPath)
    unlink(path);
}

} // namespace epl::runtime
