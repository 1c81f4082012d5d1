// The arithmetic of collectives.

#ifndef EPL_RUNTIME_COLLECTIVES_REDUCERS_H
#define EPL_RUNTIME_COLLECTIVES_REDUCERS_H

#include "epl/Runtime/Program.h"

#include <span>

namespace epl::runtime {

/// Reduces two or more parts in their order. `result` may be the first or the
/// second of them.
using Reducer = void (*)(std::span<const std::byte *const> parts, int64_t bytes,
                         std::byte *result);

/// Floats of 16 bits are reduced in f32, and rounded once.
Reducer reducerFor(ElementType type, Reduction reduction);

} // namespace epl::runtime

#endif // EPL_RUNTIME_COLLECTIVES_REDUCERS_H
