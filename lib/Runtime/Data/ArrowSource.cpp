// Parquet and Arrow files as tables. Apache Arrow brings a hundred libraries,
// so it is loaded only for a job that has such a file.

#include "Data/ArrowPlugin.h"
#include "Data/DecodedSource.h"
#include "Support/Messages.h"

#include <dlfcn.h>
#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

// The shared library built from Arrow/Plugin.cpp travels inside the executable.
asm(".pushsection .rodata\n"
    "eplArrowPluginBegin: .incbin \"" EPL_ARROW_PLUGIN "\"\n"
    "eplArrowPluginEnd:\n"
    ".popsection");
extern "C" [[gnu::visibility("hidden")]] const std::byte eplArrowPluginBegin[];
extern "C" [[gnu::visibility("hidden")]] const std::byte eplArrowPluginEnd[];

namespace epl::runtime {

static auto *loadPlugin(const std::string &path) {
  auto load = [&](const std::string &library) {
    void *handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle == nullptr)
      fail(quote(path), " needs Apache Arrow, which cannot be loaded (",
           dlerror(),
           "); install libparquet " EPL_ARROW_RELEASE
           " and add its folder to LD_LIBRARY_PATH, or save the data as JSON "
           "Lines or safetensors");
    return handle;
  };
  // Loaded from here, they are sought where the executable's own libraries are.
  load("libarrow.so." EPL_ARROW_ABI);
  load("libparquet.so." EPL_ARROW_ABI);
  // It stays open, so that no other library can come to have the same path.
  auto plugin =
      static_cast<int>(syscall(SYS_memfd_create, "epl-arrow", MFD_CLOEXEC));
  if (plugin < 0 || !writeAll(plugin, {eplArrowPluginBegin, eplArrowPluginEnd}))
    failWithErrno("cannot create the library that reads", path);
  return reinterpret_cast<decltype(&eplScanArrowFile)>(
      dlsym(load(concat("/proc/self/fd/", plugin)), "eplScanArrowFile"));
}

std::unique_ptr<ColumnSource>
openArrowSource(const std::string &path,
                const std::vector<ColumnRequest> &columns, DataNotes &notes) {
  static auto *const scanFile = loadPlugin(path);
  auto table = std::make_unique<DecodedSource>(path, columns, notes);
  ArrowScan scan{path, [&](const auto &names) { return table->select(names); },
                 [&](std::span<const RowValues> cells) { table->add(cells); }};
  if (std::string damage; !scanFile(scan, damage))
    fail(quote(path), " is not a valid Parquet or Arrow file: Arrow says ",
         quote(damage.substr(0, damage.find('\n'))));
  table->finish();
  return table;
}

} // namespace epl::runtime
