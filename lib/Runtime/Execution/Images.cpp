#include "Execution/Images.h"

#include "Support/Messages.h"

#include <dlfcn.h>

namespace epl::runtime {

static std::vector<ProgramImage> images;

Program loadProgram(const std::string &path) {
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    fail("cannot load ", quote(path), ": ", dlerror());
  auto find = [&](const char *name) {
    void *address = dlsym(library, name);
    if (address == nullptr)
      fail(quote(path), " is no result of epl-translate --shared");
    return address;
  };
  ProgramImage image{static_cast<const char *>(find("eplManifest")),
                     static_cast<const EplKernel *>(find("eplKernels")),
                     static_cast<const unsigned char *>(find("eplConstants"))};
  Program program = parseProgram(image);
  images.push_back(image);
  for (Stage &stage : program.stages)
    for (auto &[name, function] : stage.functions)
      for (Instruction &instruction : function.instructions)
        if (auto *kernel = std::get_if<KernelOp>(&instruction.op))
          kernel->index += std::ssize(images) * kernelsPerImage;
  return program;
}

const std::vector<ProgramImage> &libraryImages() { return images; }

} // namespace epl::runtime
