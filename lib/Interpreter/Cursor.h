// The order in which one stage runs its function.

#ifndef EPL_LIB_INTERPRETER_CURSOR_H
#define EPL_LIB_INTERPRETER_CURSOR_H

#include "epl/Dialect/EPL/Ops.h"

#include <vector>

namespace epl::interpreter {

/// Visits the prologue, then all sections of one micro-batch after another,
/// then the update. It knows no schedule, since none may change a result.
class Cursor {
public:
  Cursor(FunctionOp function, int64_t microBatchCount);

  /// Reports an operation whose meaning would depend on the schedule.
  mlir::LogicalResult verify() const;

  bool isDone() const { return position == ops.size(); }
  mlir::Operation *operation() const { return ops[position]; }
  int64_t microBatch() const { return micro; }
  /// Whether nothing reads this operand of the current operation again.
  bool isLastUse(mlir::Value operand) const;
  void advance();

private:
  bool repeats(size_t index) const {
    return loopBegin <= index && index < loopEnd;
  }
  bool repeats(mlir::Operation *op) const { return repeats(indices.at(op)); }
  mlir::LogicalResult verify(mlir::Operation *op) const;

  /// A scope comes after its body.
  std::vector<mlir::Operation *> ops;
  llvm::DenseMap<mlir::Operation *, size_t> indices;
  llvm::DenseMap<mlir::Value, size_t> lastUses;
  /// The operations that run for each micro-batch.
  size_t loopBegin = 0;
  size_t loopEnd = 0;
  int64_t microBatchCount;

  size_t position = 0;
  int64_t micro = 0;
};

} // namespace epl::interpreter

#endif // EPL_LIB_INTERPRETER_CURSOR_H
