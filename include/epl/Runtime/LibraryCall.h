// library calls: the work that is not left to generated kernels.

#ifndef EPL_RUNTIME_LIBRARYCALL_H
#define EPL_RUNTIME_LIBRARYCALL_H

#include "epl/Runtime/ElementType.h"

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace epl::runtime {

/// A strided tensor in the arena.
struct View {
  int64_t offset = 0; // bytes
  std::vector<int64_t> shape;
  std::vector<int64_t> strides; // elements
  ElementType type = ElementType::F32;
};

/// One call, prepared for its shapes so that running it allocates nothing.
class LibraryCall {
public:
  virtual ~LibraryCall() = default;

  /// The temporary memory that `run` needs, 64-byte aligned.
  virtual size_t scratchBytes() const { return 0; }

  /// Uses as many OpenMP threads as were available when it was prepared.
  virtual void run(std::byte *arena, std::byte *scratch) = 0;
};

/// Prepares one of the library calls of docs/program-format.md. Throws
/// std::runtime_error if there is none for these arguments.
std::unique_ptr<LibraryCall>
prepareCpuLibraryCall(const std::string &name, const std::vector<View> &inputs,
                      const std::vector<View> &outputs,
                      const nlohmann::json &attributes);

} // namespace epl::runtime

#endif // EPL_RUNTIME_LIBRARYCALL_H
