// What the targets' kernel emitters share: a kernel's function and memory, and
// the code of formulas and indices.

#ifndef EPL_LIB_CODEGEN_FUSION_EMITTER_H
#define EPL_LIB_CODEGEN_FUSION_EMITTER_H

#include "Schedule.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace epl::codegen {

struct EmittedKernel {
  /// Runs one task. It is not yet in any program.
  mlir::OwningOpRef<mlir::func::FuncOp> function;
  /// Each is flat.
  llvm::SmallVector<View, 0> arguments;
  int64_t tasks = 1;
};

/// The type in memory: a byte for a boolean.
mlir::Type storageType(mlir::Type element);

/// Buffers that overwrite each other are one argument, so that no two overlap.
Buffer *argumentOf(Buffer *buffer);

/// The private buffers that cannot stay in registers.
llvm::SmallVector<Buffer *> localsOf(const Kernel &kernel);

struct Memory {
  /// An address in a buffer, as one in its memref.
  Index within(Buffer *buffer, const Index &address) const {
    return address + -starts.lookup(argumentOf(buffer));
  }

  /// Of each argument and local.
  llvm::DenseMap<Buffer *, mlir::Value> memrefs;
  /// Of the arguments that are only a part of their buffer.
  llvm::DenseMap<Buffer *, int64_t> starts;
};

/// Makes a kernel's function with an empty body, and moves `b` into it.
EmittedKernel declareKernel(mlir::ImplicitLocOpBuilder &b, const Kernel &kernel,
                            Memory &memory);

/// Emits the formulas of one nest. A target supplies the counters and the
/// loads.
class ScalarEmitter {
public:
  virtual ~ScalarEmitter() = default;

protected:
  ScalarEmitter(mlir::ImplicitLocOpBuilder &b, const Nest &nest,
                const Formulas &formulas, mlir::Type indexType)
      : b(b), nest(nest), formulas(formulas), indexType(indexType) {}

  /// The digit of a loop counter, without its factor.
  virtual mlir::Value counterDigit(Digit digit) = 0;
  virtual mlir::Value load(Buffer *buffer, const Index &address) = 0;

  mlir::Value constant(int64_t value);
  mlir::Value addScaled(mlir::Value sum, mlir::Value term, int64_t factor);
  /// `whole % high / low`, where `whole` is less than `range`.
  mlir::Value cut(mlir::Value whole, int64_t range, int64_t low, int64_t high);
  mlir::Value indexOf(const Index &index);
  mlir::Value valueOf(const Scalar *scalar);
  /// Call it whenever the counters move.
  void forgetValues() { values.clear(); }

  mlir::Value toStorage(mlir::Value value);
  mlir::Value fromStorage(mlir::Value value, mlir::Type element);
  /// Between integers and indices of any width.
  mlir::Value resize(mlir::Value value, mlir::Type type);

  mlir::ImplicitLocOpBuilder &b;
  const Nest &nest;
  const Formulas &formulas;
  const mlir::Type indexType;

private:
  mlir::Value digitOf(Digit digit);
  mlir::Value boundedValue(const Scalar *definition, int64_t range);
  mlir::Value compute(const Scalar &scalar);

  llvm::DenseMap<const Scalar *, mlir::Value> values;
};

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_FUSION_EMITTER_H
