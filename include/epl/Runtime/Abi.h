// What a generated object gives the runtime. See docs/program-format.md.

#ifndef EPL_RUNTIME_ABI_H
#define EPL_RUNTIME_ABI_H

#include <cstdint>

extern "C" {

/// Runs the tasks [begin, end) of one kernel.
using EplKernel = void (*)(void *const *buffers, int64_t begin, int64_t end);

/// JSON, ending in a zero byte.
extern const char eplManifest[];
extern const EplKernel eplKernels[];
extern const unsigned char eplConstants[];
}

#endif // EPL_RUNTIME_ABI_H
