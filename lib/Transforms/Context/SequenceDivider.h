// Divides the sequences of one function along the context axis.

#ifndef EPL_LIB_TRANSFORMS_CONTEXT_SEQUENCEDIVIDER_H
#define EPL_LIB_TRANSFORMS_CONTEXT_SEQUENCEDIVIDER_H

#include "Division.h"
#include "HeadLayout.h"
#include "epl/Transforms/Dataflow.h"

#include <map>

namespace epl::context {

/// Walks the function once. Each operation follows the split of its operands,
/// and gets a copy that works on parts. The originals keep their whole shapes
/// to the end, where those that nothing needs are erased.
///
/// Every device of a group has the whole inputs. So what follows from them
/// alone, such as shifted labels, can be made again in any split, or whole.
class SequenceDivider {
public:
  SequenceDivider(FunctionOp function, bool followsSplit);

  mlir::LogicalResult rewrite();
  /// Whether it has found a sequence.
  bool hasDivided() const { return !splits.empty(); }

private:
  struct Term {
    mlir::Value value;
    Combiner combiner;
  };

  // SequenceDivider.cpp
  mlir::LogicalResult visit(mlir::Operation *op);
  Split sequenceAt(mlir::Operation *op, int64_t dim, int64_t size) const;
  bool hasSequence(InputOp input) const;
  std::optional<Split> splitOf(mlir::Value value) const;
  bool isLarge(mlir::Value value) const;
  std::optional<Division> choose(mlir::Operation *op) const;
  llvm::SmallVector<mlir::Value> build(mlir::Operation *op,
                                       const Division &division);
  void apply(mlir::Operation *op, const Division &division);
  bool divideOtherwise(mlir::Operation *op);
  mlir::LogicalResult keepWhole(mlir::Operation *op);
  void bind(mlir::Value value, Split split, mlir::Value part);
  mlir::Value partOf(mlir::Value value, Split split);
  mlir::Value makePart(mlir::Value value, Split split);
  mlir::Value wholeOf(mlir::Value value);

  // PartialSums.cpp
  bool passTerms(mlir::Operation *op);
  mlir::Value resolve(const Term &term);
  void widenSum(AllReduceOp sum);

  // Attention.cpp
  template <typename Op>
  void divideAttention(Op op);
  mlir::Value spread(PartBuilder &b, mlir::Value value,
                     const HeadLayout &layout, bool isKey, Split split);

  FunctionOp function;
  int64_t devices;
  /// Whether split.sequence_parallel has divided the sequence already.
  bool followsSplit;
  /// The longest sequence's positions, in all rows of a micro-batch.
  int64_t tokens = 1;
  llvm::DenseSet<int64_t> attendedLengths;
  /// The operations that depend on a matrix of weights, and those on which the
  /// loss depends.
  OpSet weighted, forward;
  /// Those that any device can do again on its own, in any split.
  OpSet repeatable;

  llvm::DenseMap<mlir::Value, Split> splits;
  llvm::DenseMap<mlir::Value, Term> terms;
  llvm::DenseMap<mlir::Value, mlir::Value> wholes;
  std::map<std::pair<void *, Split>, mlir::Value> parts;
  std::map<std::tuple<void *, HeadLayout, bool>, mlir::Value> spreads;
};

} // namespace epl::context

#endif // EPL_LIB_TRANSFORMS_CONTEXT_SEQUENCEDIVIDER_H
