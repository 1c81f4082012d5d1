// Writes a kernel for a GPU. Each task of its launch is a block of threads.

#include "ThreadEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace epl::codegen::cuda {

Value ThreadBlock::allocateShared(ImplicitLocOpBuilder &b, int64_t count,
                                  Type element) {
  constexpr int64_t sharedAddressSpace = 3, widestVector = 64;
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(&body.function.front());
  return b.create<memref::AllocaOp>(
      MemRefType::get(count, storageType(element), AffineMap(),
                      b.getI64IntegerAttr(sharedAddressSpace)),
      b.getI64IntegerAttr(widestVector));
}

Value ThreadBlock::exchange(ImplicitLocOpBuilder &b, int64_t count,
                            Type element) {
  Value &memory = exchanges[{element, count}];
  if (!memory)
    memory = allocateShared(b, count, element);
  return memory;
}

/// Whether the nest must wait for the block's threads to finish `pending`: the
/// buffers used since the last barrier, and whether each was written.
static bool needsBarrier(const Nest &nest,
                         const DenseMap<Value, bool> &pending) {
  return llvm::any_of(nest.accesses, [&](const Access &access) {
    auto earlier = pending.find(argumentOf(access.buffer));
    return earlier != pending.end() && (earlier->second || access.writes);
  });
}

/// LLVM may move an access to a `noalias` argument across a barrier, so memory
/// through which threads could talk gets no such mark.
static void markUnaliased(const Kernel &kernel, KernelBody &body) {
  DenseSet<Value> written;
  if (kernel.nests.size() > 1)
    for (const Nest &nest : kernel.nests)
      for (exec::StoreOp store : nest.stores)
        written.insert(body.memrefs.lookup(argumentOf(store.getBuffer())));
  for (BlockArgument argument : body.function.getArguments().drop_back())
    if (!written.contains(argument))
      body.function.setArgAttr(argument.getArgNumber(), "llvm.noalias",
                               UnitAttr::get(argument.getContext()));
}

static void emitRound(ImplicitLocOpBuilder &b, const Kernel &kernel,
                      ThreadBlock &block) {
  DenseMap<Value, bool> pending;
  for (const Nest &nest : kernel.nests) {
    b.setLoc(nest.op.getLoc());
    if (needsBarrier(nest, pending)) {
      b.create<gpu::BarrierOp>();
      pending.clear();
    }
    for (const Access &access : nest.accesses)
      pending[argumentOf(access.buffer)] |= access.writes;
    ThreadEmitter(b, nest, block).emit();
  }
}

void emitKernel(const Kernel &kernel, KernelBody &body) {
  auto b = ImplicitLocOpBuilder::atBlockEnd(kernel.op.getLoc(),
                                            &body.function.front());
  ThreadBlock block{Grid::of(kernel), body};
  const Grid &grid = block.grid;
  body.function->setAttr(threadsAttrName, b.getI64IntegerAttr(grid.threads));
  markUnaliased(kernel, body);
  for (Value local : kernel.locals())
    body.memrefs[local] = block.allocateShared(
        b, grid.shareOf(lengthOf(local)), memoryTypeOf(local).getElementType());
  constexpr int64_t maxExchangeBytes = 16 << 10;
  block.spareSharedBytes = maxSharedBytes - maxExchangeBytes -
                           localBytes(kernel, grid.tasksPerRound);

  Type indexType = b.getIntegerType(grid.indexBits);
  auto constant = [&](int64_t value) -> Value {
    return b.create<arith::ConstantOp>(b.getIntegerAttr(indexType, value));
  };
  Value number = b.create<arith::IndexCastOp>(indexType, body.task());
  block.owner = b.createOrFold<arith::RemUIOp>(number, constant(grid.owners));
  block.round = b.createOrFold<arith::DivUIOp>(number, constant(grid.owners));
  if (grid.rounds == 1)
    return emitRound(b, kernel, block);

  Value first = b.create<arith::MulIOp>(block.round, constant(grid.rounds));
  Value end = b.create<arith::MinUIOp>(
      b.create<arith::AddIOp>(first, constant(grid.rounds)),
      constant(grid.allRounds()));
  auto loop = b.create<scf::ForOp>(first, end, constant(1));
  b.setInsertionPointToStart(loop.getBody());
  block.round = loop.getInductionVar();
  block.isLastRound = b.create<arith::CmpIOp>(
      arith::CmpIPredicate::eq,
      b.create<arith::AddIOp>(block.round, constant(1)), end);
  emitRound(b, kernel, block);
  // The next round overwrites them.
  if (!kernel.locals().empty())
    b.create<gpu::BarrierOp>();
}

} // namespace epl::codegen::cuda
