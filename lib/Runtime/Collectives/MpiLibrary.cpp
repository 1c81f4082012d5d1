// Open MPI, loaded at run time so that a one-rank program runs without it.

#include "Collectives/MpiLibrary.h"

#include "Collectives/Network.h"
#include "Support/Messages.h"

#include <array>
#include <dlfcn.h>
#include <filesystem>

namespace epl::runtime {
namespace {

void *openLibrary() {
  std::string folder = adoptBundledMpi("lib").value_or(EPL_MPI_LIBRARY_DIR);
  // The number is that of Open MPI's binary interface since version 3.
  for (const std::string &path :
       {folder + "/libmpi.so.40", std::string("libmpi.so.40")})
    if (void *handle = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL))
      return handle;
  fail("several ranks need Open MPI, which cannot be loaded (", dlerror(),
       "); install it, or add its folder to LD_LIBRARY_PATH");
}

} // namespace

std::optional<std::string> adoptBundledMpi(const char *part) {
  namespace fs = std::filesystem;
  std::error_code error;
  fs::path prefix =
      fs::read_symlink("/proc/self/exe", error).parent_path() / "mpi";
  if (error || !fs::exists(prefix / "lib/libmpi.so.40", error))
    return std::nullopt;
  // Its parts would look for each other where they were first installed.
  for (const char *name : {"OPAL_PREFIX", "PMIX_PREFIX", "PRTE_PREFIX"})
    setenv(name, prefix.c_str(), /*replace=*/1);
  setenv("OMPI_PRTERUN", (prefix / "bin/prterun").c_str(), /*replace=*/1);
  return prefix / part;
}

MpiLibrary::MpiLibrary() : handle(openLibrary()) {}

void *MpiLibrary::symbol(const char *name) const {
  void *address = dlsym(handle, name);
  if (address == nullptr)
    fail("the MPI library has no ", name, ", so it is not Open MPI");
  return address;
}

void MpiLibrary::check(int code, const char *action) const {
  if (code == MPI_SUCCESS)
    return;
  std::array<char, MPI_MAX_ERROR_STRING> reason{};
  int length = 0;
  errorString(code, reason.data(), &length);
  fail("MPI cannot ", action, ": ", reason.data());
}

void MpiLibrary::checkTransfer(int code) const {
  try {
    check(code, "reach another rank");
  } catch (const std::runtime_error &error) {
    throw LostRank(error.what());
  }
}

} // namespace epl::runtime
