// Lets the shards of small tensors share a collective.

#ifndef EPL_LIB_TRANSFORMS_MEMORY_FLATSHARDBUCKETS_H
#define EPL_LIB_TRANSFORMS_MEMORY_FLATSHARDBUCKETS_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl {

/// Takes reduce-scatters, or all-gathers, of flat tensors over the replicas.
/// Those that run in one section are merged into `buckets` or more.
void bucketFlatShards(llvm::ArrayRef<mlir::Operation *> collectives,
                      int64_t buckets);

/// Merges such collectives of one stage, where the last of them stands.
mlir::Operation *mergeFlatShards(llvm::ArrayRef<mlir::Operation *> bucket);

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_MEMORY_FLATSHARDBUCKETS_H
