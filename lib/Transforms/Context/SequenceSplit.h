// How the devices of the context axis divide a tensor, and the collectives that
// change that.

#ifndef EPL_LIB_TRANSFORMS_CONTEXT_SEQUENCESPLIT_H
#define EPL_LIB_TRANSFORMS_CONTEXT_SEQUENCESPLIT_H

#include "epl/Dialect/EPL/Context.h"
#include "epl/Dialect/NN/MathBuilder.h"

namespace epl::context {

/// A dimension is `groups` equal groups, and each device holds the next
/// `run / length` of each. What lies beyond a group's end is padding, and may
/// be anything.
///
/// Unlike a Placement, the fraction survives reshapes: 50 positions of two
/// rows each are padded to whole positions.
struct Split {
  /// Runs that are as short as they can be, of a dimension of this size.
  static Split of(int64_t dim, int64_t size, int64_t devices,
                  int64_t groups = 1);

  auto operator<=>(const Split &) const = default;
  int64_t partOf(int64_t size) const { return size / length * run; }
  bool isPadded(int64_t devices) const { return run * devices != length; }

  int64_t dim = 0, groups = 1, length = 1, run = 1;
};

/// One device's part of a tensor.
struct Part {
  mlir::Value value;
  Split split;
  /// Of the whole dimension.
  int64_t size;
};

/// Builds formulas and collectives along the context axis.
class PartBuilder : public nn::MathBuilder {
public:
  /// Inserts before `op`.
  explicit PartBuilder(mlir::Operation *op);
  /// Inserts right after `value`.
  explicit PartBuilder(Value value);

  Value rank();
  /// Pads or cuts each group of a dimension at its end.
  Value resize(Value tensor, int64_t dim, int64_t groups, int64_t size);

  Value shard(Value whole, Split split);
  Value gather(const Part &part);
  /// Moves the split to another dimension, by an all-to-all.
  Value exchange(const Part &part, Split to);
  /// Replaces the padding by what such a reduction ignores.
  Value mask(const Part &part, nn::Reduction reduction);

  const int64_t devices;
};

} // namespace epl::context

#endif // EPL_LIB_TRANSFORMS_CONTEXT_SEQUENCESPLIT_H
