// How the dimensions of an operation's tensors correspond, as the letters of an
// einsum do. Layout propagation knows nothing else of an operation.

#ifndef EPL_DIALECT_NN_INDEXFACTORS_H
#define EPL_DIALECT_NN_INDEXFACTORS_H

#include "mlir/IR/Operation.h"

namespace epl::nn {

/// What happens if each device works on a part of a factor's range.
enum class FactorKind : uint8_t {
  Parallel, // It computes that part of the results.
  Sum,      // It computes a term of the results, which lack the factor.
  Mean,
  Max,
  Min,
  Whole, // It computes nothing useful.
};

class IndexFactors {
public:
  struct Factor {
    int64_t size;
    FactorKind kind;
  };
  /// A dimension of an operand or result.
  struct Site {
    bool isResult;
    unsigned tensor;
    int64_t dim;
  };
  /// The factors of each dimension, major first. One with none stays whole.
  using Tensor = llvm::SmallVector<llvm::SmallVector<unsigned, 1>>;

  /// No factors: the operation needs all of every operand.
  explicit IndexFactors(mlir::Operation *op);
  /// Tensors of the result's rank agree in every dimension.
  static IndexFactors elementwise(mlir::Operation *op);
  /// Tensors agree with the first operand apart from `axis`, which stays whole
  /// and which those of lower rank lack.
  static IndexFactors alongAxis(mlir::Operation *op, int64_t axis);

  /// Adds a factor as the minor-most one of each of these dimensions.
  void add(FactorKind kind, int64_t size, llvm::ArrayRef<Site> sites);
  /// Adds a factor that is the whole of each of these dimensions.
  void add(FactorKind kind, llvm::ArrayRef<Site> sites);

  llvm::SmallVector<Factor> factors;
  llvm::SmallVector<Tensor, 2> operands;
  llvm::SmallVector<Tensor, 1> results;

private:
  mlir::Operation *op;
};

inline IndexFactors::Site operandDim(unsigned operand, int64_t dim) {
  return {false, operand, dim};
}
inline IndexFactors::Site resultDim(int64_t dim, unsigned result = 0) {
  return {true, result, dim};
}

} // namespace epl::nn

#endif // EPL_DIALECT_NN_INDEXFACTORS_H
