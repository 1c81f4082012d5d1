// The values of one device, and the families of operations that compute them.

#ifndef EPL_LIB_INTERPRETER_FRAME_H
#define EPL_LIB_INTERPRETER_FRAME_H

#include "epl/Dialect/NN/Ops.h"
#include "epl/Interpreter/Interpreter.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <memory>

namespace epl::interpreter {

class Frame {
public:
  explicit Frame(const RunValues &run) : run(run) {}

  const Tensor &operator[](mlir::Value value) const {
    return *tensors.at(value);
  }

  /// Creates a value as zeros, for the caller to fill.
  Tensor &define(mlir::Value value) {
    auto type = llvm::cast<mlir::RankedTensorType>(value.getType());
    return *(tensors[value] = std::make_unique<Tensor>(type));
  }

  /// Creates a value with the same row-major elements as `source`.
  void copy(mlir::Value value, const Tensor &source) {
    Tensor &result = define(value);
    result.reals = source.reals;
    result.integers = source.integers;
  }

  void fitToType(mlir::Value value) { tensors.at(value)->fitToType(); }
  void release(mlir::Value value) { tensors.erase(value); }

  RunValues run;

private:
  llvm::DenseMap<mlir::Value, std::unique_ptr<Tensor>> tensors;
};

/// The runs of elements along one axis. Element i of lane l is at
/// `starts[l] + i * stride`, and l counts through the shape without the axis.
struct Lanes {
  Lanes(llvm::ArrayRef<int64_t> shape, uint64_t axis)
      : length(shape[axis]), stride(product(shape.drop_front(axis + 1))),
        starts(stridedOffsets({product(shape.take_front(axis)), stride},
                              {length * stride, 1})) {}

  int64_t count() const { return static_cast<int64_t>(starts.size()); }
  int64_t at(int64_t lane, int64_t i) const {
    return starts[lane] + i * stride;
  }

  int64_t length;
  int64_t stride;
  Offsets starts;
};

/// Whether `value` replaces `best` in the search for the first maximum, or the
/// first NaN.
template <typename T>
bool beats(T value, T best) {
  return !std::isnan(best) && (std::isnan(value) || value > best);
}

/// The larger, or NaN if either is.
template <typename T>
T maximum(T a, T b) {
  return std::isnan(b) || b > a ? b : a;
}

/// The smaller, or NaN if either is.
template <typename T>
T minimum(T a, T b) {
  return std::isnan(b) || b < a ? b : a;
}

/// log(sum(exp(values))), without overflow.
double logSumExp(llvm::ArrayRef<double> values);

/// Reports an error if an index is out of range.
mlir::LogicalResult runMath(mlir::Operation *op, Frame &frame);

// Each runs the operation and returns true if it is of that family.
bool runElementwise(mlir::Operation *op, Frame &frame);
bool runSource(mlir::Operation *op, Frame &frame);
bool runMovement(mlir::Operation *op, Frame &frame);
bool runReduction(mlir::Operation *op, Frame &frame);
bool runContraction(mlir::Operation *op, Frame &frame);
bool runWindow(mlir::Operation *op, Frame &frame);
bool runComposite(mlir::Operation *op, Frame &frame);
bool runAttention(mlir::Operation *op, Frame &frame);

/// Calls `run` with the operation as whichever of `Ops` it is, if any.
template <typename... Ops, typename Run>
bool dispatch(mlir::Operation *op, Run run) {
  return llvm::TypeSwitch<mlir::Operation *, bool>(op)
      .template Case<Ops...>([&](auto typed) {
        run(typed);
        return true;
      })
      .Default(false);
}

} // namespace epl::interpreter

#endif // EPL_LIB_INTERPRETER_FRAME_H
