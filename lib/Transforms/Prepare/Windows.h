// How an operation computes only a part of one dimension of its result.

#ifndef EPL_LIB_TRANSFORMS_PREPARE_WINDOWS_H
#define EPL_LIB_TRANSFORMS_PREPARE_WINDOWS_H

#include "epl/Dialect/NN/MathBuilder.h"

namespace epl {

/// A regular part of one dimension.
struct Window {
  static Window of(nn::SliceOp slice, int64_t dim) {
    return {slice.getStarts()[dim], slice.getSteps()[dim],
            nn::shapeOf(slice)[dim]};
  }
  bool operator==(const Window &) const = default;

  int64_t start, step, size;
};

/// For each tensor of an operation, a dimension, or -1 if it has none.
struct FollowingDims {
  nn::Shape operands, results;
};

/// Whether it names no position, so that its shapes alone say what it works on.
bool canShrink(mlir::Operation *op);

/// The dimensions that shrink with `dim` of the first result, if it treats that
/// one's entries apart.
std::optional<FollowingDims> dimsFollowing(mlir::Operation *op, int64_t dim);

void shrinkResults(mlir::Operation *op, const FollowingDims &dims,
                   int64_t size);

nn::SliceOp takeWindow(nn::MathBuilder &b, mlir::Value tensor, int64_t dim,
                       Window window);

nn::Shape withEntry(llvm::ArrayRef<int64_t> list, int64_t dim, int64_t entry);

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_PREPARE_WINDOWS_H
