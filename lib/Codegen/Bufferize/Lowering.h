// Turns the operations of a local function into those of an exec function.

#ifndef EPL_LIB_CODEGEN_BUFFERIZE_LOWERING_H
#define EPL_LIB_CODEGEN_BUFFERIZE_LOWERING_H

#include "../Tensor/Images.h"
#include "NestBuilder.h"
#include "epl/Dialect/EPL/Context.h"
#include "epl/Dialect/Fused/Ops.h"

namespace epl::codegen {

/// Dimensions of a tensor, merged into fewer: each group is one, major first.
using Grouping = llvm::SmallVector<nn::Shape>;

/// Names the exec globals of a model's parameters and literal tensors.
class Globals {
public:
  virtual ~Globals() = default;
  virtual mlir::StringAttr stateOf(mlir::StringAttr parameter) = 0;
  virtual bool isOnHost(mlir::StringAttr parameter) = 0;
  virtual mlir::StringAttr constantOf(mlir::DenseElementsAttr value,
                                      int64_t stage) = 0;
};

class Lowering {
public:
  Lowering(exec::FunctionOp lowered, Globals &globals, size_t maxBuckets)
      : builder(mlir::OpBuilder::atBlockEnd(lowered.getBody())), table(lowered),
        target(targetOf(lowered)), globals(globals), maxBuckets(maxBuckets) {}

  mlir::LogicalResult lower(FunctionOp function);

private:
  // Lowering.cpp: where values lie.
  mlir::LogicalResult lowerOp(mlir::Operation *op);
  mlir::LogicalResult findHostValues(FunctionOp function);
  void setStored(mlir::Value value, View view) {
    table.stored.insert({value, std::move(view)});
  }
  /// The view's memory, for an operation that is appended next.
  mlir::Value use(const View &view, mlir::Location loc);
  void append(NestBuilder &nest);
  nn::Shape orderOf(mlir::Value value) const;
  View newView(mlir::Value value, llvm::ArrayRef<int64_t> order);
  /// Gives `value` a buffer that something is about to write.
  View allocate(mlir::Value value, llvm::ArrayRef<int64_t> order);
  /// `value` as a strided view, if it lies in memory in that way. If given,
  /// `source` is where to look.
  std::optional<View> findView(mlir::Value value, const Grouping &groups,
                               const View *source = nullptr);
  /// A view that `accepts` takes, if need be of a copy laid out in `order`.
  View viewOf(mlir::Value value, const Grouping &groups,
              llvm::ArrayRef<int64_t> order,
              llvm::function_ref<bool(const View &)> accepts);
  View denseView(mlir::Value value, llvm::ArrayRef<int64_t> order);
  /// `value` in a row-major buffer that the caller may take over. With
  /// `overwrites`, nothing else reads it either.
  Buffer *ownBuffer(mlir::Value value, bool overwrites);
  Buffer *stateBuffer(mlir::StringAttr parameter, mlir::Value value);

  // LowerLoops.cpp: what generated kernels compute.
  View compute(mlir::Value value, llvm::ArrayRef<int64_t> order);
  /// Fills a buffer with what a reduction of this kind ignores.
  void clear(Buffer *buffer, mlir::Location loc,
             nn::Reduction kind = nn::Reduction::Sum);
  void place(mlir::Value part, const View &window, mlir::Location loc);
  void lower(nn::ReduceOp op);
  void lower(nn::ScanOp op);
  void lower(nn::ScatterAddOp op);
  void lower(nn::PadOp op);
  /// Where an input belongs in the result, which gets its buffer if need be.
  View windowOf(nn::ConcatOp op, unsigned input);
  /// Where to write `value` so that a later concatenation need not copy it.
  std::optional<View> findPlaceInConcat(mlir::Value value);
  void lower(nn::ConcatOp op);
  void lower(fused::ColumnSumsOp op);
  void lower(fused::ScatterRowsOp op);
  void collect(AllGatherOp op);
  /// What a scatter adds to: a running sum, or else zeros.
  Buffer *startTable(mlir::Value result);

  // LowerPooling.cpp: for a target whose library has no pooling.
  void lowerAsLoops(nn::PoolOp op);
  void lowerAsLoops(nn::PoolGradOp op);
  /// For each window, how many of its taps follow the first maximum.
  Buffer *findWinners(nn::PoolGradOp op);

  // LowerSums.cpp: what is combined over micro-batches.
  void startSums(FunctionOp function);
  /// The running sum that `term` is only made for, or null. The caller then
  /// adds it there, and it gets no memory of its own.
  Buffer *claimSum(mlir::Value term);
  void lower(AccumulateOp op);
  /// If `product` is only made for an addition to earlier matmuls' results,
  /// where those lie. The caller adds it there.
  const View *findEarlierTerms(mlir::Value product);

  // LowerRuntime.cpp: what the runtime does.
  void lower(InputOp op);
  void lower(OutputOp op);
  void lower(nn::KeyOp op);
  void storeRunValue(const View &view, RunValue kind, int64_t index,
                     mlir::Location loc);
  void lower(SectionOp op);
  void storeRanks(FunctionOp function, bool inTime);
  void checkIndices(mlir::Operation *op, mlir::Value indices, int64_t limit,
                    llvm::StringRef what = "index");

  // LowerCommunication.cpp: collectives and messages.
  void lower(AllReduceOp op);
  void lower(AllGatherOp op);
  void lower(ReduceScatterOp op);
  void lower(AllToAllOp op);
  void lowerCopy(mlir::Operation *op);
  /// Makes room among the gradient buckets on their way, for one more.
  void queueBucket(Buffer *target);
  void lower(SendOp op);
  void lower(ReceiveOp op);
  View inRankOrder(mlir::Operation *op, int64_t dim, int64_t groups);
  template <typename ExecOp>
  void exchange(mlir::Operation *op, const View &source, Buffer *target);
  /// Puts off the wait for `event` until something touches one of `targets`.
  void awaitLater(mlir::Value event, llvm::ArrayRef<Buffer *> targets);
  /// Puts the wait for this buffer here, if it is still put off.
  void awaitBuffer(const Buffer *buffer);
  void awaitAll();

  // LowerLibraryCalls.cpp and LowerAttention.cpp: what libraries compute.
  void call(mlir::Operation *op, llvm::StringRef routine,
            mlir::NamedAttrList options, llvm::ArrayRef<View> inputs,
            llvm::ArrayRef<View> outputs);
  /// Calls a matmul, which adds to its running sum if it has one.
  void multiply(mlir::Operation *op, const Grouping &groups,
                mlir::NamedAttrList options, llvm::ArrayRef<View> inputs);
  void lower(nn::ContractOp op);
  void lower(fused::MatmulOp op);
  void lower(fused::Fp8MatmulOp op);
  void lowerWindowed(mlir::Operation *op);
  template <typename Op>
  void lowerAttention(Op op);

  // LowerGrouped.cpp: mixtures of experts.
  void lower(nn::ArgSortOp op);
  void lowerGrouped(mlir::Operation *op);
  void lower(ExchangeRowsOp op);
  /// False the first time, after which the host has read these sizes.
  bool isKnownToHost(const View &sizes);

  struct Transfer {
    mlir::Value event;
    llvm::SmallVector<Buffer *> targets;
  };

  mlir::OpBuilder builder;
  BufferTable table;
  const Target &target;
  Globals &globals;
  size_t maxBuckets;
  std::deque<Buffer *> buckets;
  std::vector<Transfer> unawaited;
  llvm::DenseSet<mlir::Value> stored, channelsLast, ofWeights, claimed,
      summedInPlace;
  /// By the terms that may be claimed.
  llvm::DenseMap<mlir::Value, Buffer *> sums;
  llvm::DenseMap<mlir::StringAttr, Buffer *> states;
  std::map<std::pair<void *, std::vector<int64_t>>, View> copies;
  llvm::DenseSet<std::pair<mlir::Value, int64_t>> checkedIndices;
  llvm::DenseSet<std::pair<Buffer *, int64_t>> knownToHost;
};

/// The index of a `rank` scalar in docs/program-format.md.
inline int64_t axisNumber(llvm::StringRef axis) {
  if (axis == dataAxis)
    return 0;
  if (axis == splitAxis)
    return 1;
  if (axis == expertAxis || axis == expertDataAxis)
    return axis == expertAxis ? 4 : 5;
  if (axis == contextAxis || axis == contextDataAxis)
    return axis == contextAxis ? 6 : 7;
  return axis == microAxis ? 2 : 3;
}
/// Whether the last two dimensions are a matrix, by rows or by columns.
bool isMatrix(const View &view);
/// Each dimension by itself.
Grouping ungrouped(mlir::Value value);
} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_BUFFERIZE_LOWERING_H
