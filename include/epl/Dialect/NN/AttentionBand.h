// The diagonals of attention's scores that `causal` and the window leave
// visible.

#ifndef EPL_DIALECT_NN_ATTENTIONBAND_H
#define EPL_DIALECT_NN_ATTENTIONBAND_H

#include "epl/Dialect/NN/Ops.h"

namespace epl::nn {

/// Key j is visible to query i only where low <= j - i <= high.
struct Band {
  static Band whole(int64_t queries, int64_t keys) {
    return {1 - queries, keys - 1};
  }

  bool operator==(const Band &) const = default;
  bool contains(int64_t query, int64_t key) const {
    return low <= key - query && key - query <= high;
  }
  Band intersect(Band other) const {
    return {std::max(low, other.low), std::min(high, other.high)};
  }

  int64_t low, high;
};

/// On attention whose heads are blocks of sequences of this many queries. Its
/// `positions` are then [B, H, 2]: the number of the whole head, and that of
/// the block's first query. The band and dropout count queries from there.
inline constexpr llvm::StringLiteral allQueriesAttrName = "all_queries";

/// Those of a whole sequence.
inline int64_t countAllQueries(mlir::Operation *attention) {
  auto all = attention->getAttrOfType<mlir::IntegerAttr>(allQueriesAttrName);
  return all ? all.getInt() : shapeOf(attention->getOperand(0))[2];
}

/// Takes an AttentionOp or an AttentionGradOp.
template <typename Op>
Band bandOf(Op op) {
  Band band = Band::whole(countAllQueries(op), shapeOf(op.getKey())[2]);
  if (mlir::IntegerAttr left = op.getWindowLeftAttr())
    band.low = std::max(band.low, -left.getInt());
  if (mlir::IntegerAttr right = op.getWindowRightAttr())
    band.high = std::min(band.high, right.getInt());
  if (op.getCausal())
    band.high = std::min<int64_t>(band.high, 0);
  return band;
}

} // namespace epl::nn

#endif // EPL_DIALECT_NN_ATTENTIONBAND_H
