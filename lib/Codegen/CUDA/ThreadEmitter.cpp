#include "ThreadEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace epl::codegen::cuda {

ThreadEmitter::ThreadEmitter(ImplicitLocOpBuilder &b, const Nest &nest,
                             ThreadBlock &block)
    : ScalarEmitter(b, nest, b.getIntegerType(block.grid.indexBits)),
      block(block), grid(block.grid), walk(Walk::of(nest)),
      share(grid.shareOf(nest.parallel.range)) {
  thread = resize(b.create<gpu::ThreadIdOp>(gpu::Dimension::x), indexType);
  first = addScaled(constant(0), block.round, share);
  end = b.createOrFold<arith::AddIOp>(first, constant(share));
  if (nest.parallel.range % share != 0)
    end = b.create<arith::MinUIOp>(end, constant(nest.parallel.range));
}

void ThreadEmitter::emit() {
  if (nest.kind == Nest::Kind::Reduce)
    return reduce();
  if (nest.columns > 0)
    return sumColumns();
  forEach(addScaled(first, thread, walk.lanes), end, grid.threads * walk.lanes,
          [&](Value counter) {
            parallel = counter;
            Values none;
            if (nest.kind == Nest::Kind::Assign)
              assign(none);
            else if (nest.kind == Nest::Kind::Scan)
              scan();
            else
              scatter();
          });
}

ThreadEmitter::Values
ThreadEmitter::fold(Value from, Value to, int64_t step, const Values &start,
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

void ThreadEmitter::forEach(Value from, Value to, int64_t step,
                            function_ref<void(Value)> body) {
  fold(from, to, step, {}, [&](Value counter, Values &) { body(counter); });
}

void ThreadEmitter::when(Value condition, function_ref<void()> body) {
  auto branch = b.create<scf::IfOp>(condition, /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  body();
}

Value ThreadEmitter::isEqual(Value lhs, Value rhs) {
  return b.create<arith::CmpIOp>(arith::CmpIPredicate::eq, lhs, rhs);
}

Value ThreadEmitter::isBelow(Value lhs, Value rhs) {
  return b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, lhs, rhs);
}

void ThreadEmitter::forLanes(int64_t count, function_ref<void()> body) {
  for (lane = 0; lane < count; ++lane) {
    forgetValues();
    body();
  }
  lane = 0;
  forgetValues();
}

Value ThreadEmitter::counterDigit(Digit digit) {
  Value whole = digit.variable == nest.parallel ? parallel : serial;
  int64_t range = digit.variable.range, low = digit.divisor,
          high = low * digit.extent;
  if (row && low % nest.columns == 0)
    return cut(row, range / nest.columns, low / nest.columns,
               high / nest.columns);
  // What depends on the column alone then leaves the loop over rows.
  if (row && nest.columns % high == 0)
    std::tie(whole, range) = std::pair(column, nest.columns);
  auto inLane = [&](Value value) {
    return b.createOrFold<arith::AddIOp>(value, constant(lane));
  };
  // Lanes share their divisions, unless the digit carries between them.
  if (digit.variable != walk.vectorised(nest) || low % walk.lanes == 0)
    return cut(whole, range, low, high);
  if (low == 1 && digit.extent % walk.lanes == 0)
    return inLane(cut(whole, range, 1, high));
  return cut(inLane(whole), range, low, high);
}

Value ThreadEmitter::toIndex(Value value) {
  return b.create<arith::IndexCastUIOp>(b.getIndexType(), value);
}

Value ThreadEmitter::addressOf(Value buffer, const Index &address) {
  Value index = indexOf(block.body.within(buffer, address));
  if (isPrivate(buffer))
    index = addScaled(index, block.round, -grid.shareOf(lengthOf(buffer)));
  return toIndex(index);
}

Value ThreadEmitter::load(Value buffer, const Index &address) {
  Value memory = block.body.memrefs.at(argumentOf(buffer));
  if (!isVector(nest, buffer, address, walk, grid))
    return b.create<memref::LoadOp>(memory, addressOf(buffer, address));
  // The first lane loads for all.
  Value &all = vectors[{buffer.getAsOpaquePointer(), address}];
  if (!all) {
    Value at = addressOf(buffer, address);
    all = b.create<vector::LoadOp>(
        VectorType::get(walk.lanes, memoryTypeOf(buffer).getElementType()),
        memory, at);
  }
  return b.create<vector::ExtractOp>(all, lane);
}

void ThreadEmitter::store(exec::StoreOp target, ArrayRef<Value> elements) {
  Value buffer = target.getBuffer();
  const Index &address = nest.indexOf(target);
  Value memory = block.body.memrefs.lookup(argumentOf(buffer));
  if (!memory)
    return;
  Values stored;
  for (Value element : elements)
    stored.push_back(toStorage(element, memory));
  if (isVector(nest, buffer, address, walk, grid)) {
    Value all = b.create<vector::FromElementsOp>(
        VectorType::get(walk.lanes, stored.front().getType()), stored);
    b.create<vector::StoreOp>(all, memory, addressOf(buffer, address));
    return;
  }
  forLanes(std::ssize(stored), [&] {
    b.create<memref::StoreOp>(stored[lane], memory, addressOf(buffer, address));
  });
}

// All loads come before all stores, since a result may overwrite an operand.
void ThreadEmitter::assign(Values &sums) {
  SmallVector<Values> results(nest.stores.size());
  forLanes(walk.lanes, [&] {
    for (auto [target, result] : llvm::zip(nest.stores, results))
      result.push_back(valueOf(target->getOperand(0)));
    for (auto [number, target] : llvm::enumerate(nest.columnSums)) {
      Value &sum = sums[number * walk.lanes + lane];
      sum = b.create<arith::AddFOp>(sum, valueOf(target->getOperand(0)));
    }
  });
  for (auto [target, result] : llvm::zip(nest.stores, results))
    store(target, result);
}

void ThreadEmitter::scatter() {
  exec::StoreOp target = nest.stores.front();
  auto accumulate = [&] {
    Values sums;
    forLanes(walk.lanes, [&] {
      Value old = loadTarget(target);
      sums.push_back(combine(target, old, valueOf(target.getValue())));
    });
    store(target, sums);
  };
  forEach(constant(0), constant(nest.serial.range), 1, [&](Value counter) {
    serial = counter;
    Value adds =
        target.getCondition() ? valueOf(target.getCondition()) : Value();
    if (grid.owners > 1) {
      Value picked = indexOf(scatteredDigit(nest)->variable);
      Value owns = isEqual(
          b.create<arith::RemUIOp>(picked, constant(grid.owners)), block.owner);
      adds = adds ? b.create<arith::AndIOp>(adds, owns) : owns;
    }
    if (!adds)
      return accumulate();
    when(adds, accumulate);
  });
}

void ThreadEmitter::scan() {
  exec::StoreOp target = nest.stores.front();
  fold(constant(0), constant(nest.serial.range), 1, {identityOf(target)},
       [&](Value counter, Values &totals) {
         serial = counter;
         totals[0] = combine(target, totals[0], valueOf(target.getValue()));
         store(target, totals);
       });
}

} // namespace epl::codegen::cuda
