// Writes a kernel for a CPU. Each of its tasks is a call.

#include "Backend.h"

#include "../Kernel/Emitter.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace epl::codegen::cpu {

namespace {

/// Emits one nest, within one task.
class NestEmitter : ScalarEmitter {
public:
  NestEmitter(ImplicitLocOpBuilder &b, const Nest &nest, int64_t tasks,
              KernelBody &body)
      : ScalarEmitter(b, nest, b.getIndexType()), tasks(tasks),
        task(body.task()), memory(body) {}

  void emit() {
    SmallVector<Loop> loops = scheduledLoopsOf(nest);
    if (nest.kind == Nest::Kind::Assign)
      return forEach(loops, [&] { assign(); });
    for (exec::StoreOp target : nest.stores) {
      if (nest.kind == Nest::Kind::Scatter)
        forEach(loops, [&] { accumulate(target); });
      else
        reduce(loops, target);
    }
  }

private:
  void reduce(ArrayRef<Loop> loops, exec::StoreOp target) {
    // The innermost serial loops keep their total in a register.
    auto isSerial = [&](Loop loop) { return loop.counter == nest.serial; };
    ArrayRef<Loop> outer = loops;
    while (!outer.empty() && isSerial(outer.back()))
      outer = outer.drop_back();
    Value identity = identityOf(target);
    bool revisits = llvm::any_of(outer, isSerial);
    if (revisits) {
      SmallVector<Loop> parallel(outer);
      llvm::erase_if(parallel, isSerial);
      forEach(parallel, [&] { store(target, identity); });
    }
    forEach(outer, [&] {
      ArrayRef<Loop> inner = loops.drop_front(outer.size());
      Value total = revisits ? loadTarget(target) : identity;
      total = fold(inner, total, [&](Value sofar) {
        sofar = combine(target, sofar, valueOf(target.getValue()));
        if (nest.kind == Nest::Kind::Scan)
          store(target, sofar);
        return sofar;
      });
      if (nest.kind == Nest::Kind::Reduce)
        store(target, total);
    });
  }

  /// Runs `body` in these loops, carrying `value` through if there is one.
  Value fold(ArrayRef<Loop> loops, Value value,
             function_ref<Value(Value)> body) {
    if (loops.empty()) {
      Value result = body(value);
      forgetValues();
      return result;
    }
    Value start = constant(0), end = constant(loops.front().extent);
    auto loop = b.create<scf::ForOp>(start, end, constant(1),
                                     value ? ValueRange(value) : ValueRange());
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    open.emplace_back(loops.front(), loop.getInductionVar());
    Value next = fold(loops.drop_front(),
                      value ? loop.getRegionIterArg(0) : Value(), body);
    open.pop_back();
    if (!value)
      return {};
    b.create<scf::YieldOp>(next);
    return loop.getResult(0);
  }

  void forEach(ArrayRef<Loop> loops, function_ref<void()> body) {
    fold(loops, {}, [&](Value) {
      body();
      return Value();
    });
  }

  /// Divides only the loop counters that the digit cuts through.
  Value counterDigit(Digit digit) override {
    Variable variable = digit.variable;
    int64_t low = digit.divisor, high = low * digit.extent;
    SmallVector<std::pair<Loop, Value>> parts;
    for (auto [loop, counter] : open)
      if (loop.counter == variable)
        parts.emplace_back(loop, counter);
    if (variable == nest.parallel && tasks > 1)
      parts.emplace_back(Loop{variable, variable.range / tasks, tasks}, task);

    bool aligned = llvm::all_of(parts, [&](auto part) {
      int64_t unit = part.first.unit;
      return (unit % low == 0 || low % unit == 0) &&
             (unit % high == 0 || high % unit == 0);
    });
    Value sum = constant(0);
    for (auto [loop, counter] : parts) {
      int64_t from = std::max(low, loop.unit);
      int64_t to = std::min(high, loop.unit * loop.extent);
      if (!aligned)
        sum = addScaled(sum, counter, loop.unit);
      else if (from < to)
        sum = addScaled(
            sum, cut(counter, loop.extent, from / loop.unit, to / loop.unit),
            from / low);
    }
    return aligned ? sum : cut(sum, variable.range, low, high);
  }

  Value addressOf(Value buffer, const Index &address) {
    Value index = indexOf(memory.within(buffer, address));
    return isPrivate(buffer) && tasks > 1
               ? addScaled(index, task, -(lengthOf(buffer) / tasks))
               : index;
  }

  Value load(Value buffer, const Index &address) override {
    return b.create<memref::LoadOp>(memory.memrefs.at(argumentOf(buffer)),
                                    addressOf(buffer, address));
  }

  void store(exec::StoreOp target, Value value) {
    Value buffer = memory.memrefs.lookup(argumentOf(target.getBuffer()));
    if (!buffer)
      return;
    value = toStorage(value, buffer);
    b.create<memref::StoreOp>(
        value, buffer, addressOf(target.getBuffer(), nest.indexOf(target)));
  }

  void accumulate(exec::StoreOp target) {
    Value term = valueOf(target.getValue());
    store(target, combine(target, loadTarget(target), term));
  }

  // All loads come before all stores, since a result may overwrite an operand.
  void assign() {
    for (exec::StoreOp target : nest.stores)
      valueOf(target.getValue());
    for (exec::StoreOp target : nest.stores)
      store(target, valueOf(target.getValue()));
  }

  int64_t tasks;
  Value task;
  const KernelBody &memory;
  SmallVector<std::pair<Loop, Value>> open;
};

} // namespace

void emitKernel(const Kernel &kernel, KernelBody &body) {
  auto b = ImplicitLocOpBuilder::atBlockEnd(kernel.op.getLoc(),
                                            &body.function.front());
  for (Value local : kernel.locals())
    body.memrefs[local] = b.create<memref::AllocaOp>(
        MemRefType::get(lengthOf(local) / kernel.tasks,
                        memoryTypeOf(local).getElementType()),
        b.getI64IntegerAttr(64));
  for (const Nest &nest : kernel.nests) {
    b.setLoc(nest.op.getLoc());
    NestEmitter(b, nest, kernel.tasks, body).emit();
  }
}

} // namespace epl::codegen::cpu
