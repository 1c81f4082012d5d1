// The folder of --checkpoint-dir, with a folder for each checkpoint.

#include "Checkpoint/Folder.h"

#include "Support/Messages.h"
#include "Support/Threads.h"

#include <algorithm>
#include <charconv>
#include <fcntl.h>
#include <filesystem>
#include <iomanip>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace epl::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view prefix = "step-";

std::string nameFor(int64_t step) {
  return concat(prefix, std::setw(9), std::setfill('0'), step);
}

std::optional<int64_t> stepOf(const std::string &name) {
  int64_t step = 0;
  if (name.starts_with(prefix))
    std::from_chars(&name[prefix.size()], name.data() + name.size(), step);
  return name == nameFor(step) ? std::optional(step) : std::nullopt;
}

/// Without a slash at its end, so that it has a file name.
fs::path normalized(const std::string &folder) {
  return (fs::path(folder) / "").lexically_normal().parent_path();
}

void renameOrFail(const std::string &from, const std::string &to) {
  if (rename(from.c_str(), to.c_str()) != 0)
    failWithErrno("cannot rename", from);
}

} // namespace

CheckpointFolder::CheckpointFolder(std::string path)
    : root(std::move(path)),
      isOneStep(access(manifestIn(root).c_str(), F_OK) == 0) {}

void CheckpointFolder::refuseFolderOfOneStep() const {
  if (isOneStep || (stepOf(normalized(root).filename()) && steps().empty()))
    fail(quote(root),
         " is the folder of one checkpoint, and training needs the folder "
         "above it; to go on from an earlier step, copy it into a new folder "
         "and name that as --checkpoint-dir");
}

bool CheckpointFolder::owns(const std::string &file) const {
  fs::path within = fs::path(file).lexically_relative(root);
  if (within.empty() || *within.begin() == "..")
    return false;
  if (isOneStep)
    return within == "manifest.pb" || within.string().starts_with("rank-");
  return stepOf(*within.begin()) || file.starts_with(draft());
}

std::string CheckpointFolder::pathOf(int64_t step) const {
  return isOneStep ? root : (fs::path(root) / nameFor(step)).string();
}

std::string CheckpointFolder::manifestIn(const std::string &checkpoint) {
  return checkpoint + "/manifest.pb";
}

std::string CheckpointFolder::partsIn(const std::string &checkpoint, int rank) {
  return concat(checkpoint, "/rank-", rank, ".bin");
}

std::vector<int64_t> CheckpointFolder::steps() const {
  if (isOneStep)
    return {stepOf(normalized(root).filename()).value_or(0)};
  std::error_code error;
  fs::directory_iterator entries(root, error);
  if (error && error != std::errc::no_such_file_or_directory)
    fail("cannot read ", quote(root), ": ", error.message());
  std::vector<int64_t> found;
  for (const fs::directory_entry &entry : entries)
    if (std::optional<int64_t> step = stepOf(entry.path().filename()))
      found.push_back(*step);
  std::ranges::sort(found, std::greater());
  return found;
}

void CheckpointFolder::acquire() {
  std::error_code error;
  if (fs::create_directories(root, error); error)
    fail("cannot create ", quote(root), ": ", error.message());
  lock = Descriptor(open(root.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock || access(root.c_str(), W_OK) != 0)
    failWithErrno("cannot write to", root);
  // The ranks of a job that was just killed take a moment to end. Some network
  // file systems have no such locks, and give another error.
  constexpr int tries = 50;
  for (int i = 0;
       flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++i) {
    if (i == tries)
      fail("another job is writing checkpoints to ", quote(root));
    pulse();
    usleep(100'000);
  }
}

void CheckpointFolder::beginDraft() const {
  discardDraft();
  if (mkdir(draft().c_str(), ACCESSPERMS) != 0)
    failWithErrno("cannot create", draft());
}

void CheckpointFolder::commitDraft(int64_t step) const {
  // A trainer saves a step again if its weights have been replaced. Not every
  // file system can exchange two folders.
  std::string target = pathOf(step);
  if (std::error_code error; !fs::exists(target, error)) {
    renameOrFail(draft(), target);
  } else if (syscall(SYS_renameat2, AT_FDCWD, draft().c_str(), AT_FDCWD,
                     target.c_str(), RENAME_EXCHANGE) != 0) {
    std::string old = setAside(step);
    renameOrFail(draft(), target);
    fs::remove_all(old, error);
  }
  fsync(lock.get());
  discardDraft();
}

void CheckpointFolder::discardDraft() const {
  std::error_code ignored;
  fs::remove_all(draft(), ignored);
}

void CheckpointFolder::keepNewest(int64_t count) const {
  // By way of the draft's name, so that none is ever seen half removed.
  for (std::vector<int64_t> all = steps(); std::ssize(all) > count;
       all.pop_back()) {
    renameOrFail(pathOf(all.back()), draft());
    discardDraft();
  }
}

std::string CheckpointFolder::setAside(int64_t step) const {
  std::string aside = pathOf(step) + ".damaged";
  std::error_code ignored;
  fs::remove_all(aside, ignored);
  renameOrFail(pathOf(step), aside);
  return aside;
}

} // namespace epl::runtime
