#include "EmitKernel.h"

#include "../Arithmetic.h"
#include "Blocks.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace epl::codegen::cuda {
namespace {

using Values = SmallVector<Value, vectorLanes>;

/// What the nests of a kernel share.
struct ThreadBlock {
  Value allocateShared(ImplicitLocOpBuilder &b, int64_t count, Type element) {
    constexpr int64_t sharedAddressSpace = 3, widestVector = 8 * vectorLanes;
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(&function.front());
    return b.create<memref::AllocaOp>(
        MemRefType::get(count, storageType(element), AffineMap(),
                        b.getI64IntegerAttr(sharedAddressSpace)),
        b.getI64IntegerAttr(widestVector));
  }

  Grid grid;
  func::FuncOp function;
  Memory memory;
  /// By type, an element for each thread, through which teams combine.
  DenseMap<Type, Value> exchanges;
};

/// Emits one nest, for one thread.
class ThreadEmitter : ScalarEmitter {
public:
  ThreadEmitter(ImplicitLocOpBuilder &b, const Nest &nest, ThreadBlock &block,
                const Formulas &formulas)
      : ScalarEmitter(b, nest, formulas,
                      b.getIntegerType(block.grid.needs64Bits ? 64 : 32)),
        block(block), grid(block.grid), walk(chooseWalk(nest, grid, formulas)),
        share(grid.shareOf(nest.parallel.range)) {
    thread = resize(b.create<gpu::ThreadIdOp>(gpu::Dimension::x), indexType);
    Value number = resize(block.function.getArguments().back(), indexType);
    owner = b.createOrFold<arith::RemUIOp>(number, constant(grid.owners));
    group = b.createOrFold<arith::DivUIOp>(number, constant(grid.owners));
    first = addScaled(constant(0), group, share);
    end = b.createOrFold<arith::AddIOp>(first, constant(share));
    if (nest.parallel.range % share != 0)
      end = b.create<arith::MinUIOp>(end, constant(nest.parallel.range));
  }

  void emit() {
    if (nest.kind == Nest::Kind::Reduce)
      return reduce();
    forEach(addScaled(first, thread, walk.lanes), end,
            grid.threads * walk.lanes, [&](Value counter) {
              parallel = counter;
              if (nest.kind == Nest::Kind::Assign)
                assign();
              else if (nest.kind == Nest::Kind::Scan)
                scan();
              else
                scatter();
            });
  }

private:
  //===--------------------------------------------------------------------===//
  // Control
  //===--------------------------------------------------------------------===//

  Values fold(Value from, Value to, int64_t step, const Values &start,
              function_ref<void(Value, Values &)> body) {
    auto loop = b.create<scf::ForOp>(from, to, constant(step), start);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    Values carried(ValueRange(loop.getRegionIterArgs()));
    vectors.clear();
    body(loop.getInductionVar(), carried);
    if (!start.empty())
      b.create<scf::YieldOp>(carried);
    return Values(ValueRange(loop.getResults()));
  }

  void forEach(Value from, Value to, int64_t step,
               function_ref<void(Value)> body) {
    fold(from, to, step, {}, [&](Value counter, Values &) { body(counter); });
  }

  void when(Value condition, function_ref<void()> body) {
    auto branch = b.create<scf::IfOp>(condition, /*withElseRegion=*/false);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(branch.thenBlock());
    body();
  }

  Value isEqual(Value lhs, Value rhs) {
    return b.create<arith::CmpIOp>(arith::CmpIPredicate::eq, lhs, rhs);
  }

  void forLanes(int64_t count, function_ref<void()> body) {
    for (lane = 0; lane < count; ++lane) {
      forgetValues();
      body();
    }
    lane = 0;
    forgetValues();
  }

  //===--------------------------------------------------------------------===//
  // Memory
  //===--------------------------------------------------------------------===//

  Value counterDigit(Digit digit) override {
    Value whole = digit.variable == nest.parallel ? parallel : serial;
    int64_t range = digit.variable.range, high = digit.divisor * digit.extent;
    auto inLane = [&](Value value) {
      return b.createOrFold<arith::AddIOp>(value, constant(lane));
    };
    // Lanes share their divisions, unless the digit carries between them.
    if (digit.variable != walk.vectorised || digit.divisor % walk.lanes == 0)
      return cut(whole, range, digit.divisor, high);
    if (digit.divisor == 1 && digit.extent % walk.lanes == 0)
      return inLane(cut(whole, range, 1, high));
    return cut(inLane(whole), range, digit.divisor, high);
  }

  Value toIndex(Value value) {
    return b.create<arith::IndexCastUIOp>(b.getIndexType(), value);
  }

  Value addressOf(Buffer *buffer, const Index &address) {
    Value index = indexOf(block.memory.within(buffer, address));
    if (buffer->isPrivate)
      index = addScaled(index, group, -grid.shareOf(buffer->count));
    return toIndex(index);
  }

  Value load(Buffer *buffer, const Index &address) override {
    Value memory = block.memory.memrefs.at(argumentOf(buffer));
    if (!isVector(buffer, address, walk, grid, formulas))
      return fromStorage(
          b.create<memref::LoadOp>(memory, addressOf(buffer, address)),
          buffer->element);
    // The first lane loads for all.
    if (!vectors.contains({buffer, address})) {
      Value at = addressOf(buffer, address);
      vectors[{buffer, address}] = b.create<vector::LoadOp>(
          VectorType::get(walk.lanes, storageType(buffer->element)), memory,
          at);
    }
    return fromStorage(
        b.create<vector::ExtractOp>(vectors.at({buffer, address}), lane),
        buffer->element);
  }

  /// `elements` has a value for each lane.
  void store(const Store &target, const Values &elements) {
    Value memory = block.memory.memrefs.lookup(argumentOf(target.buffer));
    if (!memory)
      return;
    Values stored;
    for (Value element : elements)
      stored.push_back(toStorage(element));
    if (isVector(target.buffer, target.address, walk, grid, formulas)) {
      Value all = b.create<vector::FromElementsOp>(
          VectorType::get(walk.lanes, stored.front().getType()), stored);
      b.create<vector::StoreOp>(all, memory,
                                addressOf(target.buffer, target.address));
      return;
    }
    forLanes(std::ssize(stored), [&] {
      b.create<memref::StoreOp>(stored[lane], memory,
                                addressOf(target.buffer, target.address));
    });
  }

  //===--------------------------------------------------------------------===//
  // The kinds of nest
  //===--------------------------------------------------------------------===//

  // All loads come before all stores, since a result may overwrite an operand.
  void assign() {
    SmallVector<Values> results(nest.stores.size());
    forLanes(walk.lanes, [&] {
      for (auto [target, result] : llvm::zip(nest.stores, results))
        result.push_back(valueOf(target.value));
    });
    for (auto [target, result] : llvm::zip(nest.stores, results))
      store(target, result);
  }

  void scatter() {
    const Store &target = nest.stores.front();
    auto accumulate = [&] {
      Values sums;
      forLanes(walk.lanes, [&] {
        Value old = load(target.buffer, target.address);
        sums.push_back(
            emitCombine(b, nest.reduction, old, valueOf(target.value)));
      });
      store(target, sums);
    };
    forEach(constant(0), constant(nest.serial.range), 1, [&](Value counter) {
      serial = counter;
      if (grid.owners == 1)
        return accumulate();
      Value row = indexOf(scatteredDigit(nest, formulas)->variable);
      when(isEqual(b.create<arith::RemUIOp>(row, constant(grid.owners)), owner),
           accumulate);
    });
  }

  Value identity() {
    return emitIdentity(b, nest.reduction, nest.stores.front().value->type);
  }

  void addTerms(Values &totals) {
    forLanes(walk.lanes, [&] {
      Value &total = totals[lane % totals.size()];
      total = emitCombine(b, nest.reduction, total,
                          valueOf(nest.stores.front().value));
    });
  }

  void scan() {
    fold(constant(0), constant(nest.serial.range), 1, {identity()},
         [&](Value counter, Values &totals) {
           serial = counter;
           addTerms(totals);
           store(nest.stores.front(), totals);
         });
  }

  // Every thread runs every round, so that all reach its shuffles and barriers.
  void reduce() {
    int64_t teams = grid.threads / walk.team;
    int64_t results = walk.alongRows ? 1 : walk.lanes;
    int64_t terms = walk.lanes / results;
    int64_t minor = walk.alongRows ? walk.team : teams;
    Value team = cut(thread, grid.threads, 1, minor);
    Value member = cut(thread, grid.threads, minor, grid.threads);
    if (walk.alongRows)
      std::swap(team, member);

    forEach(constant(0), constant(share), teams * results, [&](Value round) {
      parallel = addScaled(addScaled(first, round, 1), team, results);
      Value isReal =
          b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, parallel, end);
      Value length = b.create<arith::SelectOp>(
          isReal, constant(nest.serial.range), constant(0));
      Values totals =
          fold(addScaled(constant(0), member, terms), length, walk.team * terms,
               Values(results, identity()), [&](Value counter, Values &sofar) {
                 serial = counter;
                 addTerms(sofar);
               });
      storeTeamTotal(totals, b.create<arith::AndIOp>(
                                 isReal, isEqual(member, constant(0))));
    });
  }

  /// The value of the thread whose number differs by this bit.
  Value shuffle(Value value, int32_t bit) {
    Type type = value.getType(), word = b.getI32Type();
    if (type == word || type.isF32())
      return b
          .create<gpu::ShuffleOp>(value, bit, warpSize, gpu::ShuffleMode::XOR)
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
  void storeTeamTotal(Values totals, Value isLeader) {
    const Store &target = nest.stores.front();
    Value &total = totals.front();
    int64_t inWarp = walk.alongRows ? std::min(walk.team, warpSize) : 1;
    for (int32_t bit = 1; bit < inWarp; bit *= 2)
      total = emitCombine(b, nest.reduction, total, shuffle(total, bit));
    if (inWarp == walk.team)
      return when(isLeader, [&] { store(target, totals); });

    Type type = total.getType();
    Value &exchange = block.exchanges[type];
    if (!exchange)
      exchange = block.allocateShared(b, grid.threads, type);
    b.create<memref::StoreOp>(toStorage(total), exchange, toIndex(thread));
    b.create<gpu::BarrierOp>();
    when(isLeader, [&] {
      int64_t apart = walk.alongRows ? warpSize : grid.threads / walk.team;
      for (int64_t part = 1; part < walk.team / inWarp; ++part) {
        Value other = b.create<memref::LoadOp>(
            exchange, toIndex(addScaled(thread, constant(part), apart)));
        total = emitCombine(b, nest.reduction, total, fromStorage(other, type));
      }
      store(target, totals);
    });
    b.create<gpu::BarrierOp>();
  }

  ThreadBlock &block;
  const Grid &grid;
  const Walk walk;
  /// How many values of `parallel` a block has: those in [first, end).
  const int64_t share;
  Value thread, group, owner, first, end;
  /// The counters, in the first lane.
  Value parallel, serial;
  int64_t lane = 0;
  std::map<std::pair<Buffer *, Index>, Value> vectors;
};

} // namespace

/// Whether the nest must wait for the block's threads to finish `pending`: the
/// buffers used since the last barrier, and whether each was written.
static bool needsBarrier(const Nest &nest,
                         const DenseMap<Buffer *, bool> &pending) {
  return llvm::any_of(nest.accesses, [&](const Access &access) {
    auto earlier = pending.find(argumentOf(access.buffer));
    return earlier != pending.end() && (earlier->second || access.writes);
  });
}

/// LLVM may move an access to a `noalias` argument across a barrier, so memory
/// through which threads could talk gets no such mark.
static void markUnaliased(const Kernel &kernel, EmittedKernel &emitted) {
  DenseSet<Buffer *> written;
  if (kernel.nests.size() > 1)
    for (const Nest &nest : kernel.nests)
      for (const Store &store : nest.stores)
        written.insert(argumentOf(store.buffer));
  for (auto [index, view] : llvm::enumerate(emitted.arguments))
    if (!written.contains(view.buffer))
      emitted.function->setArgAttr(
          index, "llvm.noalias", UnitAttr::get(emitted.function->getContext()));
}

EmittedKernel emitKernel(const Kernel &kernel, const Formulas &formulas) {
  Location loc = kernel.nests.front().loc;
  ImplicitLocOpBuilder b(loc, loc.getContext());
  ThreadBlock block;
  block.grid = chooseGrid(kernel, formulas);
  EmittedKernel emitted = declareKernel(b, kernel, block.memory);
  emitted.tasks = block.grid.blocks();
  block.function = *emitted.function;
  block.function->setAttr(threadsAttrName,
                          b.getI64IntegerAttr(block.grid.threads));
  markUnaliased(kernel, emitted);
  for (Buffer *local : localsOf(kernel))
    block.memory.memrefs[local] = block.allocateShared(
        b, block.grid.shareOf(local->count), local->element);

  DenseMap<Buffer *, bool> pending;
  for (const Nest &nest : kernel.nests) {
    b.setLoc(nest.loc);
    if (needsBarrier(nest, pending)) {
      b.create<gpu::BarrierOp>();
      pending.clear();
    }
    for (const Access &access : nest.accesses)
      pending[argumentOf(access.buffer)] |= access.writes;
    ThreadEmitter(b, nest, block, formulas).emit();
  }
  b.create<func::ReturnOp>();
  return emitted;
}

} // namespace epl::codegen::cuda
