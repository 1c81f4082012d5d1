// The interpreter's values: dense tensors in float64 or int64.

#ifndef EPL_INTERPRETER_TENSOR_H
#define EPL_INTERPRETER_TENSOR_H

#include "mlir/IR/BuiltinTypes.h"

#include <cstdint>
#include <vector>

namespace epl::interpreter {

/// Positions among a tensor's row-major elements.
using Offsets = std::vector<int64_t>;

/// Row-major elements: in `reals` if the type is floating-point, and otherwise
/// in `integers`, where `i1` is 0 or 1.
struct Tensor {
  /// Zeros.
  explicit Tensor(mlir::RankedTensorType type);

  bool isReal() const { return !reals.empty(); }
  int64_t size() const {
    return static_cast<int64_t>(reals.size() + integers.size());
  }
  llvm::ArrayRef<int64_t> shape() const { return type.getShape(); }

  /// Sets element i to `source[offsets[i]]`.
  void take(const Tensor &source, const Offsets &offsets);
  /// Sets element `offsets[i]` to `source[i]`.
  void put(const Tensor &source, const Offsets &offsets);
  /// Adds `source[i]` to element `offsets[i]`.
  void add(const Tensor &source, const Offsets &offsets);

  /// Cuts each integer to the element type's width, and rounds 16-bit floats.
  void fitToType();
  /// Exact equality, under which NaN equals NaN.
  bool equals(const Tensor &other) const;

  mlir::RankedTensorType type;
  std::vector<double> reals;
  std::vector<int64_t> integers;
};

int64_t product(llvm::ArrayRef<int64_t> sizes);
llvm::SmallVector<int64_t> rowMajorStrides(llvm::ArrayRef<int64_t> shape);

/// `base + sum(index * strides)` for each index of `shape`, in row-major order.
Offsets stridedOffsets(llvm::ArrayRef<int64_t> shape,
                       llvm::ArrayRef<int64_t> strides, int64_t base = 0);

/// The sum modulo 2^64.
inline int64_t wrappingAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) +
                              static_cast<uint64_t>(b));
}

/// The matmul modulo 2^64.
inline int64_t wrappingMul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) *
                              static_cast<uint64_t>(b));
}

} // namespace epl::interpreter

#endif // EPL_INTERPRETER_TENSOR_H
