// An exec.nest and an exec.fusion, with their indices read for analysis.

#ifndef EPL_LIB_CODEGEN_KERNEL_NEST_H
#define EPL_LIB_CODEGEN_KERNEL_NEST_H

#include "../Target.h"
#include "Buffers.h"
#include "Index.h"

namespace epl::codegen {

/// The ids of a nest's `i` and `j`. Those of its bounded variables follow.
enum CounterId : uint8_t { ParallelCounter, SerialCounter };

/// An index as an attribute and operands. `bounds` has the bounded variables.
std::pair<llvm::SmallVector<int64_t>, llvm::SmallVector<mlir::Value>>
encode(const Index &index, llvm::ArrayRef<mlir::Value> bounds);

struct Access {
  mlir::Value buffer;
  /// Zero for a sum down columns, which belongs to no task.
  Index address;
  bool writes;
};

struct Nest {
  using Kind = exec::NestKind;

  explicit Nest(exec::NestOp op);

  int64_t work() const { return parallel.range * serial.range; }
  bool touches(mlir::Value buffer) const;
  /// Of a load, a store or a position.
  const Index &indexOf(mlir::Operation *indexed) const {
    return indices.find(indexed)->second;
  }
  /// Null for a counter.
  exec::BoundOp definitionOf(Variable variable) const;

  mutable exec::NestOp op;
  Kind kind;
  Variable parallel, serial;
  llvm::SmallVector<exec::StoreOp, 2> stores;
  llvm::SmallVector<exec::SumColumnsOp, 2> columnSums;
  /// Of the matrix whose columns it sums, and the rows in a chunk; else 0.
  int64_t columns = 0, chunk = 0;
  /// The stores come first.
  llvm::SmallVector<Access, 0> accesses;
  llvm::MapVector<mlir::Operation *, Index> indices;

private:
  llvm::SmallVector<mlir::Value, 2> bounds;
};

/// Nests that run one after another within each task, so that what one stores
/// is still in the cache for the next.
struct Kernel {
  explicit Kernel(exec::FusionOp op);

  /// What runs it: the device, or under offload the host.
  const Target &target() const;
  /// The private buffers that cannot stay in registers.
  llvm::SmallVector<mlir::Value> locals() const;
  /// One of its nests that sum columns, which all have the same rows; or null.
  const Nest *columnNest() const;

  mutable exec::FusionOp op;
  std::vector<Nest> nests;
  int64_t tasks;
};

/// Puts a nest into a fusion of its own, in its place.
exec::FusionOp wrapInFusion(exec::NestOp nest);

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_KERNEL_NEST_H
