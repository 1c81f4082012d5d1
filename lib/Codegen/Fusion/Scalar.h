// The formula for one element of a tensor, in terms of what is in memory.

#ifndef EPL_LIB_CODEGEN_FUSION_SCALAR_H
#define EPL_LIB_CODEGEN_FUSION_SCALAR_H

#include "Index.h"
#include "epl/Transforms/Dataflow.h"

#include <deque>
#include <map>

namespace epl::codegen {

struct Buffer {
  int64_t bytes() const { return count * nn::elementBytes(element); }
  bool isGlobal() const { return static_cast<bool>(global); }

  mlir::Type element;
  int64_t count;
  /// The state or constant that this is.
  mlir::StringAttr global;
  /// If set, this lies in `host` from element `start`: in a bucket, or in place
  /// of a buffer that it overwrites.
  Buffer *host = nullptr;
  int64_t start = 0;
  /// The state that takes this buffer's value at the end of the step.
  Buffer *updates = nullptr;
  bool isOnHost = false;
  bool isInput = false;
  /// It holds no activations, but gradients, copies or updates of weights.
  bool isOfWeights = false;
  /// Another stage may still be reading it.
  bool isSent = false;
  /// Used by one kernel only, which keeps each task's run on its stack.
  bool isPrivate = false;
};

/// A tensor in memory. `shape` need not be the tensor's own, but has its
/// elements in the same row-major order.
struct View {
  /// A whole buffer, with the dimensions laid out in `order`, major first.
  static View dense(Buffer *buffer, llvm::ArrayRef<int64_t> shape,
                    llvm::ArrayRef<int64_t> order);
  bool hasOrder(llvm::ArrayRef<int64_t> order) const;
  bool isRowMajor() const;

  Buffer *buffer;
  int64_t offset;
  nn::Shape shape, strides;
};

struct Scalar {
  enum class Kind : uint8_t {
    Constant, // `constant`
    Position, // the value of `index`
    Load,     // `buffer` at `index`
    Apply,    // the elementwise `op` on `operands`
  };

  Kind kind;
  mlir::Type type;
  mlir::TypedAttr constant;
  Index index;
  Buffer *buffer = nullptr;
  mlir::Operation *op = nullptr;
  llvm::SmallVector<const Scalar *, 3> operands;
};

/// Builds formulas, looking through every value that is not stored.
class Formulas {
public:
  /// Counters with the same role and range are the same variable, so that loop
  /// nests over equal domains share their formulas.
  Variable counter(unsigned role, int64_t range);
  /// `value`, clamped to [0, range).
  Variable bounded(const Scalar *value, int64_t range);
  /// The value behind a bounded variable; null for a counter.
  const Scalar *definitionOf(Variable variable) const {
    return definitions[variable.id];
  }

  void setStored(mlir::Value value, View view) {
    stored.insert({value, std::move(view)});
  }
  /// Where the device's place along a mesh axis is stored.
  void setRank(mlir::StringAttr axis, Buffer *buffer) {
    ranks[{axis, buffer->isOnHost}] = buffer;
  }

  /// The values that lie in host memory.
  llvm::DenseSet<mlir::Value> onHost;

  /// The element of `value` at a row-major position.
  const Scalar *elementOf(mlir::Value value, const Index &position);
  const Scalar *constant(mlir::TypedAttr value);
  const Scalar *load(Buffer *buffer, const Index &address);
  Index addressIn(const View &view, const Index &position);
  Coordinates coordinates(const Index &position, llvm::ArrayRef<int64_t> shape);

  /// The position in a gather's or scatter's table that belongs to one entry.
  Index tablePosition(mlir::Value table, mlir::Value indices, int64_t axis,
                      int64_t batch, llvm::ArrayRef<Index> entry);

  /// Where an element of this device's `part` along a mesh axis lies in the
  /// whole.
  Index positionInWhole(mlir::Value part, mlir::Value whole,
                        mlir::StringAttr axis, int64_t dim, int64_t groups,
                        const Index &position);

  /// Calls `visit` once on each scalar that these depend on, themselves and the
  /// definitions of their variables included.
  void walk(llvm::ArrayRef<const Scalar *> roots, llvm::ArrayRef<Index> indices,
            llvm::function_ref<void(const Scalar &)> visit) const;

private:
  const Scalar *make(Scalar scalar);
  const Scalar *positionValue(const Index &index, mlir::Type type);
  const Scalar *compute(mlir::Operation *op, const Index &position);
  /// Where an operation that only moves elements finds this one in its input.
  Index sourcePosition(mlir::Operation *op, const Index &position);

  std::deque<Scalar> scalars;
  std::vector<const Scalar *> definitions;
  std::map<std::tuple<const Scalar *, unsigned, int64_t>, Variable> variables;
  std::map<std::pair<void *, Index>, const Scalar *> known;
  llvm::DenseMap<mlir::Value, View> stored;
  /// By axis, and by whether the host reads it.
  llvm::DenseMap<std::pair<mlir::StringAttr, int>, Buffer *> ranks;
};

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_FUSION_SCALAR_H
