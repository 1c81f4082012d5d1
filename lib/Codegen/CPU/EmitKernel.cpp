#include "EmitKernel.h"

#include "../Arithmetic.h"
#include "../Fusion/Loops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace epl::codegen {

namespace {

/// Emits one nest, within one task.
class NestEmitter : ScalarEmitter {
public:
  NestEmitter(ImplicitLocOpBuilder &b, const Nest &nest, int64_t tasks,
              Value task, const Formulas &formulas, const Memory &memory)
      : ScalarEmitter(b, nest, formulas, b.getIndexType()), tasks(tasks),
        task(task), memory(memory) {}

  void emit() {
    SmallVector<Loop> loops = loopsOf(nest, tasks, formulas);
    if (nest.kind == Nest::Kind::Assign)
      return forEach(loops, [&] { assign(); });

    const Store &target = nest.stores.front();
    if (nest.kind == Nest::Kind::Scatter)
      return forEach(loops, [&] { accumulate(target, valueOf(target.value)); });

    // The innermost serial loops keep their total in a register.
    auto isSerial = [&](Loop loop) { return loop.counter == nest.serial; };
    ArrayRef<Loop> outer = loops;
    while (!outer.empty() && isSerial(outer.back()))
      outer = outer.drop_back();
    Value identity = emitIdentity(b, nest.reduction, target.value->type);
    bool revisits = llvm::any_of(outer, isSerial);
    if (revisits) {
      SmallVector<Loop> parallel(outer);
      llvm::erase_if(parallel, isSerial);
      forEach(parallel, [&] { store(target, identity); });
    }
    forEach(outer, [&] {
      ArrayRef<Loop> inner = ArrayRef(loops).drop_front(outer.size());
      Value total = revisits ? load(target.buffer, target.address) : identity;
      total = fold(inner, total, [&](Value sofar) {
        sofar = emitCombine(b, nest.reduction, sofar, valueOf(target.value));
        if (nest.kind == Nest::Kind::Scan)
          store(target, sofar);
        return sofar;
      });
      if (nest.kind == Nest::Kind::Reduce)
        store(target, total);
    });
  }

private:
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

  Value addressOf(Buffer *buffer, const Index &address) {
    Value index = indexOf(memory.within(buffer, address));
    return buffer->isPrivate && tasks > 1
               ? addScaled(index, task, -(buffer->count / tasks))
               : index;
  }

  Value load(Buffer *buffer, const Index &address) override {
    return fromStorage(
        b.create<memref::LoadOp>(memory.memrefs.at(argumentOf(buffer)),
                                 addressOf(buffer, address)),
        buffer->element);
  }

  void store(const Store &target, Value value) {
    Value buffer = memory.memrefs.lookup(argumentOf(target.buffer));
    if (!buffer)
      return;
    value = toStorage(value);
    b.create<memref::StoreOp>(value, buffer,
                              addressOf(target.buffer, target.address));
  }

  void accumulate(const Store &target, Value term) {
    Value old = load(target.buffer, target.address);
    store(target, emitCombine(b, nest.reduction, old, term));
  }

  // All loads come before all stores, since a result may overwrite an operand.
  void assign() {
    for (const Store &target : nest.stores)
      valueOf(target.value);
    for (const Store &target : nest.stores)
      store(target, valueOf(target.value));
  }

  int64_t tasks;
  Value task;
  const Memory &memory;
  SmallVector<std::pair<Loop, Value>> open;
};

} // namespace

EmittedKernel emitKernel(const Kernel &kernel, const Formulas &formulas) {
  Location loc = kernel.nests.front().loc;
  ImplicitLocOpBuilder b(loc, loc.getContext());
  Memory memory;
  EmittedKernel emitted = declareKernel(b, kernel, memory);
  for (Buffer *buffer : localsOf(kernel))
    memory.memrefs[buffer] = b.create<memref::AllocaOp>(
        MemRefType::get(buffer->count / kernel.tasks,
                        storageType(buffer->element)),
        b.getI64IntegerAttr(64));
  Value task = emitted.function->getArguments().back();
  for (const Nest &nest : kernel.nests) {
    b.setLoc(nest.loc);
    NestEmitter(b, nest, kernel.tasks, task, formulas, memory).emit();
  }
  b.create<func::ReturnOp>();
  return emitted;
}

} // namespace epl::codegen
