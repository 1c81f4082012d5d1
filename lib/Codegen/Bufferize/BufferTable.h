// The buffers of a function while it is bufferized, and where its values lie.

#ifndef EPL_LIB_CODEGEN_BUFFERIZE_BUFFERTABLE_H
#define EPL_LIB_CODEGEN_BUFFERIZE_BUFFERTABLE_H

#include "epl/Dialect/Exec/Ops.h"

#include <deque>

namespace epl::codegen {

struct Buffer {
  bool isGlobal() const { return static_cast<bool>(global); }

  mlir::Type element;
  int64_t count;
  /// The state or constant that this is.
  mlir::StringAttr global;
  /// The bucket in which this lies, from element `start`.
  Buffer *parent = nullptr;
  int64_t start = 0;
  /// The state that takes this buffer's value at the end of the step.
  Buffer *updates = nullptr;
  bool isOnHost = false;
  bool isInput = false;
  /// It holds no activations, but gradients, copies or updates of weights.
  bool isOfWeights = false;
  /// Null until something uses it.
  mlir::Value memory;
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

/// All of a buffer, flat.
inline View wholeOf(Buffer *buffer) {
  return {buffer, 0, {buffer->count}, {1}};
}

mlir::MemRefType denseType(llvm::ArrayRef<int64_t> shape, mlir::Type element,
                           bool onHost);

class BufferTable {
public:
  explicit BufferTable(exec::FunctionOp function) : function(function) {}

  Buffer *newBuffer(mlir::Type element, int64_t count) {
    return &buffers.emplace_back(element, count);
  }
  /// Declares it at the function's start, so that work may move up freely.
  mlir::Value memoryOf(Buffer *buffer, mlir::Location loc);
  mlir::Value memoryOf(mlir::OpBuilder &b, const View &view,
                       mlir::Location loc);
  /// Writes into the declarations what was settled after them.
  void finish();

  llvm::DenseMap<mlir::Value, View> stored;
  /// Where the device's place along a mesh axis is stored: by axis, and by
  /// whether the host reads it.
  llvm::DenseMap<std::pair<mlir::StringAttr, int>, Buffer *> ranks;
  /// The values that lie in host memory.
  llvm::DenseSet<mlir::Value> onHost;

private:
  exec::FunctionOp function;
  std::deque<Buffer> buffers;
};

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_BUFFERIZE_BUFFERTABLE_H
