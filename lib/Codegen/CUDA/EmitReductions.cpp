// The nests whose threads combine their results.

#include "ThreadEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace epl::codegen::cuda {

// Every thread runs every pass, so that all reach its shuffles and barriers.
void ThreadEmitter::reduce() {
  int64_t teams = grid.threads / walk.team;
  int64_t results = walk.alongRows ? 1 : walk.lanes;
  int64_t terms = walk.lanes / results;
  int64_t minor = walk.alongRows ? walk.team : teams;
  Value team = cut(thread, grid.threads, 1, minor);
  Value member = cut(thread, grid.threads, minor, grid.threads);
  if (walk.alongRows)
    std::swap(team, member);

  forEach(constant(0), constant(share), teams * results, [&](Value pass) {
    parallel = addScaled(addScaled(first, pass, 1), team, results);
    Value isReal = isBelow(parallel, end);
    Value length = b.create<arith::SelectOp>(
        isReal, constant(nest.serial.range), constant(0));
    Values totals;
    for (exec::StoreOp target : nest.stores)
      totals.append(results, identityOf(target));
    totals =
        fold(addScaled(constant(0), member, terms), length, walk.team * terms,
             totals, [&](Value counter, Values &sofar) {
               serial = counter;
               forLanes(walk.lanes, [&] {
                 for (auto [number, target] : llvm::enumerate(nest.stores)) {
                   Value &total = sofar[number * results + lane % results];
                   total =
                       combine(target, total, valueOf(target->getOperand(0)));
                 }
               });
             });
    Value isLeader =
        b.create<arith::AndIOp>(isReal, isEqual(member, constant(0)));
    for (auto [number, target] : llvm::enumerate(nest.stores))
      storeTeamTotal(target,
                     Values(ArrayRef(totals).slice(number * results, results)),
                     isLeader);
  });
}

/// The value of the thread whose number differs by this bit.
Value ThreadEmitter::shuffle(Value value, int32_t bit) {
  Type type = value.getType(), word = b.getI32Type();
  if (type == word || type.isF32())
    return b.create<gpu::ShuffleOp>(value, bit, warpSize, gpu::ShuffleMode::XOR)
        .getShuffleResult();
  if (isa<FloatType>(type))
    return b.create<arith::TruncFOp>(
        type, shuffle(b.create<arith::ExtFOp>(b.getF32Type(), value), bit));
  Value low = shuffle(resize(value, word), bit);
  if (!type.isInteger(64))
    return resize(low, type);
  Value half = b.create<arith::ConstantOp>(b.getI64IntegerAttr(32));
  Value high =
      shuffle(resize(b.create<arith::ShRUIOp>(value, half), word), bit);
  return b.create<arith::OrIOp>(
      b.create<arith::ShLIOp>(resize(high, type), half),
      b.create<arith::ExtUIOp>(type, low));
}

/// Combines within warps by shuffles, and between them in shared memory.
void ThreadEmitter::storeTeamTotal(exec::StoreOp target, Values totals,
                                   Value isLeader) {
  Value &total = totals.front();
  int64_t inWarp = walk.alongRows ? std::min(walk.team, warpSize) : 1;
  for (int32_t bit = 1; bit < inWarp; bit *= 2)
    total = combine(target, total, shuffle(total, bit));
  if (inWarp == walk.team)
    return when(isLeader, [&] { store(target, totals); });

  Type type = total.getType();
  Value exchange = block.exchange(b, grid.threads, type);
  b.create<memref::StoreOp>(toStorage(total, exchange), exchange,
                            toIndex(thread));
  b.create<gpu::BarrierOp>();
  when(isLeader, [&] {
    int64_t apart = walk.alongRows ? warpSize : grid.threads / walk.team;
    for (int64_t part = 1; part < walk.team / inWarp; ++part) {
      Value other = b.create<memref::LoadOp>(
          exchange, toIndex(addScaled(thread, constant(part), apart)));
      total = combine(target, total, fromStorage(other, type));
    }
    store(target, totals);
  });
  b.create<gpu::BarrierOp>();
}

// A thread keeps to its columns while it walks down the round's rows, so their
// sums stay in its registers. The members of a team take turns at the rows.
void ThreadEmitter::sumColumns() {
  int64_t width = std::min(nest.columns / walk.lanes, grid.threads);
  Value member = b.createOrFold<arith::DivUIOp>(thread, constant(width));
  Value place = addScaled(thread, member, -width);
  Value firstRow = addScaled(member, block.round, grid.tasksPerRound);
  Value endRow = b.createOrFold<arith::DivUIOp>(end, constant(nest.columns));

  forEach(constant(0), constant(nest.columns), width * walk.lanes,
          [&](Value start) {
            column = addScaled(start, place, walk.lanes);
            Value isReal =
                b.create<arith::AndIOp>(isBelow(column, constant(nest.columns)),
                                        isBelow(member, constant(walk.team)));
            Values sums(nest.columnSums.size() * walk.lanes,
                        b.create<arith::ConstantOp>(b.getF32FloatAttr(0)));
            sums = fold(firstRow,
                        b.create<arith::SelectOp>(isReal, endRow, constant(0)),
                        walk.team, sums, [&](Value counter, Values &sofar) {
                          row = counter;
                          parallel = addScaled(column, row, nest.columns);
                          assign(sofar);
                        });
            Value isLeader =
                b.create<arith::AndIOp>(isReal, isEqual(member, constant(0)));
            for (size_t number = 0; number < nest.columnSums.size(); ++number) {
              auto own =
                  MutableArrayRef(sums).slice(number * walk.lanes, walk.lanes);
              if (walk.team == 1)
                when(isLeader, [&] {
                  storeColumnSums(nest.columnSums[number], column, own);
                });
              else
                addTeam(nest.columnSums[number], own);
            }
          });
}

/// With teams, the block's threads span the columns at once. Each member lays
/// out its sums as a row, and then each thread adds up a column of those rows.
void ThreadEmitter::addTeam(exec::SumColumnsOp target, ArrayRef<Value> sums) {
  Value exchange = block.exchange(b, grid.threads * walk.lanes, b.getF32Type());
  for (auto [offset, sum] : llvm::enumerate(sums))
    b.create<memref::StoreOp>(
        sum, exchange,
        toIndex(addScaled(constant(static_cast<int64_t>(offset)), thread,
                          walk.lanes)));
  b.create<gpu::BarrierOp>();
  forEach(thread, constant(nest.columns), grid.threads, [&](Value own) {
    Values total =
        fold(own, constant(walk.team * nest.columns), nest.columns,
             {b.create<arith::ConstantOp>(b.getF32FloatAttr(0))},
             [&](Value at, Values &sofar) {
               sofar[0] = b.create<arith::AddFOp>(
                   sofar[0], b.create<memref::LoadOp>(exchange, toIndex(at)));
             });
    storeColumnSums(target, own, total);
  });
  b.create<gpu::BarrierOp>();
}

/// Between rounds the sums wait in shared memory if they fit, and otherwise in
/// their own place. In each round the same thread has the same columns.
void ThreadEmitter::storeColumnSums(exec::SumColumnsOp target, Value from,
                                    ArrayRef<Value> sums) {
  Value memory = block.body.memrefs.at(argumentOf(target.getBuffer()));
  Value chunk =
      b.createOrFold<arith::DivUIOp>(block.round, constant(grid.rounds));
  Value start = addScaled(from, chunk, nest.columns);
  auto at = [&](Value base, size_t offset) {
    return toIndex(addScaled(base, constant(static_cast<int64_t>(offset)), 1));
  };
  auto storeAll = [&](ArrayRef<Value> values, Value into, Value base) {
    for (auto [offset, value] : llvm::enumerate(values))
      b.create<memref::StoreOp>(value, into, at(base, offset));
  };
  if (grid.rounds == 1)
    return storeAll(sums, memory, start);

  Value waiting = memory, waitingStart = start;
  if (int64_t bytes = 4 * nest.columns; bytes <= block.spareSharedBytes) {
    block.spareSharedBytes -= bytes;
    waiting = block.allocateShared(b, nest.columns, b.getF32Type());
    waitingStart = from;
  }
  Value isFirst =
      isEqual(addScaled(block.round, chunk, -grid.rounds), constant(0));
  Values totals;
  for (auto [offset, sum] : llvm::enumerate(sums)) {
    Value earlier = b.create<memref::LoadOp>(waiting, at(waitingStart, offset));
    totals.push_back(b.create<arith::SelectOp>(
        isFirst, sum, b.create<arith::AddFOp>(earlier, sum)));
  }
  storeAll(totals, waiting, waitingStart);
  if (waiting != memory)
    when(block.isLastRound, [&] { storeAll(totals, memory, start); });
}

} // namespace epl::codegen::cuda
