// Attention on keys and values that several heads of the query share.

#ifndef EPL_TRANSFORMS_GROUPEDKEYS_H
#define EPL_TRANSFORMS_GROUPEDKEYS_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl {

/// Models repeat grouped keys and values for each head of the query, and their
/// gradients are then summed over the repeats. This removes both. A split needs
/// them, since it may be finer than the key's heads, and so must come first.
void groupKeys(FunctionOp function);

} // namespace epl

#endif // EPL_TRANSFORMS_GROUPEDKEYS_H
