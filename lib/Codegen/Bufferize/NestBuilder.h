// Writes a loop nest. An element's formula looks through every value that is
// not stored, down to loads.

#ifndef EPL_LIB_CODEGEN_BUFFERIZE_NESTBUILDER_H
#define EPL_LIB_CODEGEN_BUFFERIZE_NESTBUILDER_H

#include "../Kernel/Nest.h"
#include "BufferTable.h"

namespace epl::codegen {

class NestBuilder {
public:
  NestBuilder(BufferTable &table, Nest::Kind kind, mlir::Location loc,
              int64_t parallelRange, int64_t serialRange = 1);

  /// The element of a tensor at a row-major position.
  mlir::Value elementOf(mlir::Value tensor, const Index &position);
  mlir::Value load(Buffer *buffer, const Index &address);
  /// The value of an index, as an integer of that type.
  mlir::Value valueOf(const Index &index, mlir::Type type);
  /// An integer, clamped to [0, range).
  Variable bounded(mlir::Value value, int64_t range);
  void store(mlir::Value value, Buffer *buffer, const Index &address,
             Combiner combiner = Combiner::Sum, mlir::Value condition = {});
  void sumColumns(mlir::Value value, Buffer *buffer, int64_t columns,
                  int64_t chunk);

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

  /// A further counter, for a nest that only asks where elements lie.
  Variable newCounter(int64_t range);
  /// The element's place, if only views lie between the tensor and memory.
  std::optional<std::pair<Buffer *, Index>> locate(mlir::Value tensor,
                                                   Index position);

  /// The nest, which is in no function yet.
  exec::NestOp finish();

  const Variable parallel, serial;
  mlir::ImplicitLocOpBuilder b;
  /// What it loads and stores.
  llvm::SmallSetVector<Buffer *, 8> touched;

private:
  mlir::Value memoryOf(Buffer *buffer);
  mlir::Value compute(mlir::Operation *op, const Index &position);
  /// Where an operation that only moves elements finds this one in its input.
  Index sourcePosition(mlir::Operation *op, const Index &position);

  BufferTable &table;
  mlir::OwningOpRef<exec::NestOp> nest;
  /// The variables after `i` and `j`. Null for a counter.
  llvm::SmallVector<mlir::Value> bounds;
  llvm::DenseMap<std::pair<mlir::Value, int64_t>, Variable> variables;
  /// By tensor, buffer or type, and by index.
  std::map<std::pair<const void *, Index>, mlir::Value> known;
};

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_BUFFERIZE_NESTBUILDER_H
