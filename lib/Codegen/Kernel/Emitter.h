// What the targets' kernel emitters share: a kernel's function and memory, and
// the code of a nest's body and indices.

#ifndef EPL_LIB_CODEGEN_KERNEL_EMITTER_H
#define EPL_LIB_CODEGEN_KERNEL_EMITTER_H

#include "Nest.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace epl::codegen {

/// A kernel's function, which runs one task, while it is written.
struct KernelBody {
  explicit KernelBody(mlir::func::FuncOp function) : function(function) {}

  /// An address in a buffer, as one in its memref.
  Index within(mlir::Value buffer, const Index &address) const {
    return address + -starts.lookup(argumentOf(buffer));
  }
  mlir::Value task() { return function.getArguments().back(); }

  mlir::func::FuncOp function;
  /// Of each argument and local. A buffer that stays in registers has none.
  llvm::DenseMap<mlir::Value, mlir::Value> memrefs;
  /// Of the arguments that are only a part of their buffer.
  llvm::DenseMap<mlir::Value, int64_t> starts;
};

/// Emits the body of one nest. A target supplies the counters and the loads.
class ScalarEmitter {
public:
  virtual ~ScalarEmitter() = default;

protected:
  ScalarEmitter(mlir::ImplicitLocOpBuilder &b, const Nest &nest,
                mlir::Type indexType)
      : b(b), nest(nest), indexType(indexType) {}

  /// The digit of a loop counter, without its factor.
  virtual mlir::Value counterDigit(Digit digit) = 0;
  /// In the buffer's own type.
  virtual mlir::Value load(mlir::Value buffer, const Index &address) = 0;

  mlir::Value constant(int64_t value);
  mlir::Value addScaled(mlir::Value sum, mlir::Value term, int64_t factor);
  /// `whole % high / low`, where `whole` is less than `range`.
  mlir::Value cut(mlir::Value whole, int64_t range, int64_t low, int64_t high);
  mlir::Value indexOf(const Index &index);

  /// The code for a value of the nest's body.
  mlir::Value valueOf(mlir::Value scalar);
  /// Call it whenever the counters move.
  void forgetValues() { values.clear(); }

  /// What the target of a scatter or a reduction holds now.
  mlir::Value loadTarget(exec::StoreOp store);
  mlir::Value combine(exec::StoreOp store, mlir::Value total, mlir::Value term);
  mlir::Value identityOf(exec::StoreOp store);

  /// Rounds, truncates or extends a value to the type of some memory.
  mlir::Value toStorage(mlir::Value value, mlir::Value memory);
  mlir::Value fromStorage(mlir::Value value, mlir::Type element);
  /// Between integers and indices of any width.
  mlir::Value resize(mlir::Value value, mlir::Type type);

  mlir::ImplicitLocOpBuilder &b;
  const Nest &nest;
  const mlir::Type indexType;

private:
  mlir::Value compute(mlir::Operation *op);

  llvm::DenseMap<mlir::Value, mlir::Value> values;
};

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_KERNEL_EMITTER_H
