#include "Bundle.h"

#include "llvm/Object/ELF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/WithColor.h"

#include <filesystem>
#include <fstream>

namespace epl {
namespace {

namespace fs = std::filesystem;
using llvm::StringRef;

/// Tells a bundle from any other folder.
constexpr const char *marker = "lib/.epl-bundle";

/// What a binary asks of the loader. The texts lie in the binary's own bytes.
struct Needs {
  std::vector<StringRef> libraries;
  StringRef searchPath;
};

template <typename T>
T orThrow(llvm::Expected<T> result) {
  if (!result)
    throw std::runtime_error(toString(result.takeError()));
  return std::move(*result);
}

Needs readNeeds(StringRef binary) {
  auto file = orThrow(llvm::object::ELF64LEFile::create(binary));
  auto entries = orThrow(file.dynamicEntries());
  const char *strings = nullptr;
  for (const auto &entry : entries)
    if (entry.getTag() == llvm::ELF::DT_STRTAB)
      strings = reinterpret_cast<const char *>(
          orThrow(file.toMappedAddr(entry.getPtr())));
  Needs needs;
  for (const auto &entry : entries) {
    if (entry.getTag() == llvm::ELF::DT_NEEDED)
      needs.libraries.emplace_back(strings + entry.getVal());
    if (entry.getTag() == llvm::ELF::DT_RUNPATH ||
        entry.getTag() == llvm::ELF::DT_RPATH)
      needs.searchPath = strings + entry.getVal();
  }
  return needs;
}

void copyLibraries(const Needs &needs, llvm::ArrayRef<StringRef> sources,
                   const fs::path &libraries);

void copyWithLibraries(const fs::path &source, const fs::path &target,
                       llvm::ArrayRef<StringRef> sources,
                       const fs::path &libraries) {
  fs::create_directories(target.parent_path());
  fs::copy_file(source, target);
  auto bytes =
      orThrow(errorOrToExpected(llvm::MemoryBuffer::getFile(source.string())));
  copyLibraries(readNeeds(bytes->getBuffer()), sources, libraries);
}

/// What the sources lack belongs to the system, as the C library does. The
/// copies find each other, since conda's libraries search their own folder.
void copyLibraries(const Needs &needs, llvm::ArrayRef<StringRef> sources,
                   const fs::path &libraries) {
  for (StringRef name : needs.libraries)
    for (StringRef folder : sources)
      if (fs::path source = fs::path(folder.str()) / name.str();
          fs::exists(source) && !fs::exists(libraries / name.str()))
        copyWithLibraries(source, libraries / name.str(), sources, libraries);
}

/// The runtime prefers an Open MPI in `mpi/` beside the executable.
void copyOpenMpi(const fs::path &libraryFolder, const fs::path &target) {
  fs::path prefix = (libraryFolder / "..").lexically_normal();
  std::string folder = libraryFolder.string();
  for (const char *name :
       {"bin/mpirun", "bin/prterun", "bin/prted", "lib/libmpi.so.40"})
    copyWithLibraries(prefix / name, target / name, StringRef(folder),
                      target / "lib");
  // The launcher's messages and the parser of its flags come from these.
  fs::create_directories(target / "share");
  for (const char *name : {"share/openmpi", "share/pmix", "share/prte"})
    fs::copy(prefix / name, target / name, fs::copy_options::recursive);
}

void fill(const fs::path &folder, std::string &executable) {
  constexpr StringRef besideExecutable = "$ORIGIN/lib";
  Needs needs = readNeeds(executable);
  if (needs.searchPath.size() < besideExecutable.size())
    throw std::runtime_error("the executable has no library search path");
  llvm::SmallVector<StringRef> sources;
  needs.searchPath.split(sources, ':');
  // The runtime loads it only for workers that start apart.
  needs.libraries.emplace_back("libuv.so.1");
  copyLibraries(needs, sources, folder / "lib");
  std::ofstream(folder / marker).close();
  const StringRef *withMpi = llvm::find_if(sources, [](StringRef source) {
    return fs::exists(fs::path(source.str()) / "libmpi.so.40");
  });
  if (withMpi != sources.end())
    copyOpenMpi(withMpi->str(), folder / "mpi");
  else
    llvm::WithColor::note() << "the bundle has no Open MPI, so several ranks "
                               "need one installed\n";

  std::string path = besideExecutable.str();
  path.resize(needs.searchPath.size(), '\0');
  executable.replace(needs.searchPath.data() - executable.data(), path.size(),
                     path);
  if (!(std::ofstream(folder / "model", std::ios::binary)
        << executable << std::flush))
    throw std::runtime_error(std::strerror(errno));
  fs::permissions(folder / "model",
                  fs::perms::owner_exec | fs::perms::group_exec |
                      fs::perms::others_exec,
                  fs::perm_options::add);
}

} // namespace

llvm::LogicalResult writeBundle(const std::string &folder,
                                std::string executable) {
  llvm::SmallString<128> scratch;
  std::error_code ignored;
  try {
    fs::path target = fs::weakly_canonical(fs::absolute(folder));
    target = target.has_filename() ? target : target.parent_path();
    if (fs::exists(target) && !fs::exists(target / marker) &&
        !(fs::is_directory(target) && fs::is_empty(target)))
      throw std::runtime_error("it exists and is no bundle; name a new folder");
    llvm::sys::fs::createUniquePath(target.string() + ".partial-%%%%%%",
                                    scratch,
                                    /*MakeAbsolute=*/false);
    fs::path partial(scratch.str().str());
    fs::create_directory(partial);
    fill(partial, executable);
    if (!fs::exists(target) || fs::is_empty(target)) {
      fs::rename(partial, target);
      return llvm::success();
    }
    // Data and weights that the user put beside an earlier bundle stay.
    for (const char *name : {"lib", "mpi", "model"}) {
      if (fs::exists(partial / name)) {
        fs::remove_all(target / name);
        fs::rename(partial / name, target / name);
      }
    }
    fs::remove(partial);
    return llvm::success();
  } catch (const std::runtime_error &error) {
    if (!scratch.empty())
      fs::remove_all(scratch.str().str(), ignored);
    llvm::WithColor::error() << "cannot write the bundle '" << folder
                             << "': " << error.what() << "\n";
    return llvm::failure();
  }
}

} // namespace epl
