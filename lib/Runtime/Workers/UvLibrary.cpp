// libuv, loaded at run time so that only workers that start apart need it.

#include "Workers/UvLibrary.h"

#include "Support/Messages.h"

#include <dlfcn.h>

namespace epl::runtime {

// The executable's search path leads to a bundle's libraries, or else to those
// of the environment that compiled it.
UvLibrary::UvLibrary()
    : handle([] {
        void *library = dlopen("libuv.so.1", RTLD_NOW);
        if (library == nullptr)
          fail("workers that start apart need libuv, which cannot be loaded (",
               dlerror(),
               "); install it, or add its folder to LD_LIBRARY_PATH");
        return library;
      }()) {}

void *UvLibrary::symbol(const char *name) const {
  void *address = dlsym(handle, name);
  if (address == nullptr)
    fail("libuv.so.1 has no ", name);
  return address;
}

} // namespace epl::runtime
