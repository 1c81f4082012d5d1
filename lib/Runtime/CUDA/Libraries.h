// NVIDIA's libraries, each loaded when it is first called, so that an
// executable starts, and can say what is missing, on a machine without them.

#ifndef EPL_RUNTIME_CUDA_LIBRARIES_H
#define EPL_RUNTIME_CUDA_LIBRARIES_H

#include <cuda.h>

#include <atomic>
#include <memory>
#include <type_traits>

namespace epl::runtime::cuda {

enum class Library : uint8_t { Driver, Blas, BlasLt, Dnn, Nccl };

/// Fails with what to install.
void *findSymbol(Library library, const char *name);

void check(CUresult result, const char *call);

/// Lives as long as a call that may block, for the watchdog to see.
struct InLibrary {
  InLibrary() { ++begun; }
  InLibrary(const InLibrary &) = delete;
  InLibrary &operator=(const InLibrary &) = delete;
  ~InLibrary() { ++ended; }

  static inline std::atomic<uint64_t> begun, ended;
};

/// A handle of one of the libraries, with its release.
template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

} // namespace epl::runtime::cuda

// The headers rename many functions to their current versions, by macros.
#define EPL_EXPANDED_NAME(function) #function

// NOLINTBEGIN(bugprone-macro-parentheses): `Type` is a type.
/// A library's function, which must have this type.
#define EPL_FIND_AS(library, Type, function)                                   \
  ([] {                                                                        \
    static auto *found =                                                       \
        reinterpret_cast<decltype(static_cast<std::add_pointer_t<Type>>(       \
            &(function)))>(                                                    \
            findSymbol(Library::library, EPL_EXPANDED_NAME(function)));        \
    return found;                                                              \
  }())
// NOLINTEND(bugprone-macro-parentheses)
#define EPL_FIND(library, function)                                            \
  EPL_FIND_AS(library, decltype(function), function)

/// Calls a function, and fails unless it succeeds.
#define EPL_CALL(library, function, ...)                                       \
  (InLibrary(), check(EPL_FIND(library, function)(__VA_ARGS__), #function))

#endif // EPL_RUNTIME_CUDA_LIBRARIES_H
