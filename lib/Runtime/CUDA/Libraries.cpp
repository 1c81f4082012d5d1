#include "CUDA/Libraries.h"

#include "Support/Messages.h"

#include <array>
#include <dlfcn.h>

namespace epl::runtime::cuda {
namespace {

struct LibraryFile {
  const char *name;
  const char *remedy;
};

constexpr std::array<LibraryFile, 5> libraryFiles{
    {{"libcuda.so.1", "this executable needs an NVIDIA GPU and its driver; "
                      "without one, compile with --target=cpu"},
     {"libcublas.so.13", "install cuBLAS 13, or add it to LD_LIBRARY_PATH"},
     {"libcublasLt.so.13", "install cuBLAS 13, or add it to LD_LIBRARY_PATH"},
     {"libcudnn.so.9", "install cuDNN 9, or add it to LD_LIBRARY_PATH"},
     {"libnccl.so.2", "install NCCL 2, or add it to LD_LIBRARY_PATH"}}};

void *openLibrary(const LibraryFile &file) {
  if (void *handle = dlopen(file.name, RTLD_NOW))
    return handle;
  std::string problem = dlerror();
  std::string inToolkit = concat(EPL_CUDA_LIBRARY_DIR, "/", file.name);
  if (void *handle = dlopen(inToolkit.c_str(), RTLD_NOW))
    return handle;
  fail("cannot load ", problem, "; ", file.remedy);
}

} // namespace

void *findSymbol(Library library, const char *name) {
  static std::array<void *, libraryFiles.size()> handles{};
  const LibraryFile &file = libraryFiles[static_cast<size_t>(library)];
  void *&handle = handles[static_cast<size_t>(library)];
  if (handle == nullptr)
    handle = openLibrary(file);
  if (void *symbol = dlsym(handle, name))
    return symbol;
  fail("this machine's ", file.name, " is too old: it lacks ", name);
}

void check(CUresult result, const char *call) {
  if (result == CUDA_SUCCESS)
    return;
  const char *text = nullptr;
  if (EPL_FIND(Driver, cuGetErrorString)(result, &text) != CUDA_SUCCESS)
    text = "unknown error";
  fail("CUDA failed in ", call, ": ", text, " (error ", result, ")");
}

} // namespace epl::runtime::cuda
