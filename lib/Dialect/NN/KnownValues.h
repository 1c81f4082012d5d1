// Computes at compile time the tensors that depend on no input or weight.

#ifndef EPL_LIB_DIALECT_NN_KNOWNVALUES_H
#define EPL_LIB_DIALECT_NN_KNOWNVALUES_H

#include "epl/Dialect/NN/Ops.h"

namespace epl::nn {

/// A tensor's elements in row-major order. Doubles hold every f32, and the
/// integers up to 2^53; a tensor with larger ones counts as unknown.
using Elements = std::vector<double>;

/// One element of an elementwise operation, if it has the same bits on every
/// target.
std::optional<double> applyToElement(mlir::Operation *op,
                                     llvm::ArrayRef<double> operands);

/// The element of a constant whose elements are all equal, of any type.
std::optional<double> uniformElement(mlir::Value tensor);

class KnownValues {
public:
  /// Null if the tensor is unknown, or too large to compute.
  const Elements *find(mlir::Value tensor, int depth = 0);

private:
  llvm::DenseMap<mlir::Value, std::unique_ptr<Elements>> tensors;
};

} // namespace epl::nn

#endif // EPL_LIB_DIALECT_NN_KNOWNVALUES_H
