// Emits one nest, for one thread of a block.

#ifndef EPL_LIB_CODEGEN_CUDA_THREADEMITTER_H
#define EPL_LIB_CODEGEN_CUDA_THREADEMITTER_H

#include "../Kernel/Emitter.h"
#include "Blocks.h"

namespace epl::codegen::cuda {

/// What the nests of a kernel share.
struct ThreadBlock {
  ThreadBlock(const Grid &grid, KernelBody &body) : grid(grid), body(body) {}

  mlir::Value allocateShared(mlir::ImplicitLocOpBuilder &b, int64_t count,
                             mlir::Type element);
  /// Shared memory through which teams combine, between two barriers.
  mlir::Value exchange(mlir::ImplicitLocOpBuilder &b, int64_t count,
                       mlir::Type element);

  Grid grid;
  KernelBody &body;
  /// The number of this round among all blocks' rounds, and of the block among
  /// the owners.
  mlir::Value round, owner;
  /// Of this block.
  mlir::Value isLastRound;
  /// What column sums may still take, to stay on chip between rounds.
  int64_t spareSharedBytes = 0;
  llvm::DenseMap<std::pair<mlir::Type, int64_t>, mlir::Value> exchanges;
};

class ThreadEmitter : ScalarEmitter {
public:
  ThreadEmitter(mlir::ImplicitLocOpBuilder &b, const Nest &nest,
                ThreadBlock &block);

  void emit();

private:
  using Value = mlir::Value;
  using Values = llvm::SmallVector<Value, 8>;

  // ThreadEmitter.cpp: control, memory, and the nests without teams.
  Values fold(Value from, Value to, int64_t step, const Values &start,
              llvm::function_ref<void(Value, Values &)> body);
  void forEach(Value from, Value to, int64_t step,
               llvm::function_ref<void(Value)> body);
  void when(Value condition, llvm::function_ref<void()> body);
  Value isEqual(Value lhs, Value rhs);
  Value isBelow(Value lhs, Value rhs);
  void forLanes(int64_t count, llvm::function_ref<void()> body);

  Value counterDigit(Digit digit) override;
  Value toIndex(Value value);
  Value addressOf(Value buffer, const Index &address);
  Value load(Value buffer, const Index &address) override;
  /// `elements` has a value for each lane.
  void store(exec::StoreOp target, llvm::ArrayRef<Value> elements);

  /// Adds each column sum's terms to its lanes of `sums`.
  void assign(Values &sums);
  void scatter();
  void scan();

  // EmitReductions.cpp: the nests whose threads combine their results.
  void reduce();
  Value shuffle(Value value, int32_t bit);
  void storeTeamTotal(exec::StoreOp target, Values totals, Value isLeader);
  void sumColumns();
  void addTeam(exec::SumColumnsOp target, llvm::ArrayRef<Value> sums);
  void storeColumnSums(exec::SumColumnsOp target, Value from,
                       llvm::ArrayRef<Value> sums);

  ThreadBlock &block;
  const Grid &grid;
  const Walk walk;
  /// How many values of `parallel` a round has: those in [first, end).
  const int64_t share;
  Value thread, first, end;
  /// The counters, in the first lane. Where columns are summed, `parallel` is
  /// also known as a row and a column.
  Value parallel, serial, row, column;
  int64_t lane = 0;
  std::map<std::pair<void *, Index>, Value> vectors;
};

} // namespace epl::codegen::cuda

#endif // EPL_LIB_CODEGEN_CUDA_THREADEMITTER_H
