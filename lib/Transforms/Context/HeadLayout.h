// How the devices of the context axis share one attention.

#ifndef EPL_LIB_TRANSFORMS_CONTEXT_HEADLAYOUT_H
#define EPL_LIB_TRANSFORMS_CONTEXT_HEADLAYOUT_H

#include "SequenceSplit.h"

namespace epl::context {

/// Of attention's operands.
inline constexpr int64_t headDim = 1, rowDim = 2;

/// An all-to-all gives each device whole sequences of a few heads, as in
/// DeepSpeed-Ulysses, so that masks and dropout work as on one device.
///
/// The devices divide the examples' heads of keys first, then the query heads
/// that share one, and only then the queries of a head. For that, each run of
/// the sequence is cut into twice as many blocks as there are `stripes`. Stripe
/// k takes the k-th block from either end, which evens out causal work.
///
/// A device's attention has its heads of keys as the batch, and its query heads
/// or their blocks as the heads.
class HeadLayout {
public:
  /// Takes an nn.attention or its gradient, and the splits of its sequences.
  HeadLayout(mlir::Operation *attention, Split queries, Split keys);

  auto operator<=>(const HeadLayout &) const = default;
  bool dividesQueries() const { return stripes > 1; }

  /// From a part of [B, H, T, ...] to the device's own queries, and back.
  mlir::Value spreadQueries(PartBuilder &b, mlir::Value part) const;
  mlir::Value collectQueries(PartBuilder &b, mlir::Value own) const;
  /// The same for [B, G, S, D]. The way back sums over the devices that share a
  /// head.
  mlir::Value spreadKeys(PartBuilder &b, mlir::Value part) const;
  mlir::Value collectKeys(PartBuilder &b, mlir::Value own) const;

  /// The device's share of a mask's operand of this `shape`, which is the whole
  /// `source` broadcast by `dims`. It stays a broadcast where it can.
  mlir::Value select(PartBuilder &b, mlir::Value source,
                     llvm::ArrayRef<int64_t> dims,
                     llvm::ArrayRef<int64_t> shape, bool hasQueries) const;
  /// The `positions` of blocks, from the numbers of their heads if dropout
  /// needs those.
  mlir::Value describeBlocks(PartBuilder &b, mlir::Value heads) const;

private:
  int64_t ownKeyHeads() const { return batch * keyHeads / keyParts; }
  int64_t ownQueryHeads() const { return group / queryParts; }
  int64_t sharers() const { return queryParts * stripes; }
  int64_t blockCount() const {
    return dividesQueries() ? devices * queries.groups * 2 : 1;
  }
  int64_t blockRows() const;
  /// Of each of the device's blocks.
  mlir::Value firstQueries(PartBuilder &b) const;
  mlir::Value ownHeads(PartBuilder &b, bool ofQueries) const;

  Split queries, keys;
  int64_t devices, batch, keyHeads, group, queryCount, keyCount;
  int64_t keyParts, queryParts, stripes;
};

} // namespace epl::context

#endif // EPL_LIB_TRANSFORMS_CONTEXT_HEADLAYOUT_H
