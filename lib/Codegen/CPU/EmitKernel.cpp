#include "EmitKernel.h"

#include "../Arithmetic.h"
#include "../Fusion/Loops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace epl::codegen {

Type storageType(Type element) {
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 8)
                              : element;
}

/// Buffers that overwrite each other are one argument, so that no two overlap.
static Buffer *argumentOf(Buffer *buffer) {
  while (buffer->host && buffer->host->count == buffer->count)
    buffer = buffer->host;
  return buffer;
}

namespace {

/// Emits one nest, within one task.
class NestEmitter {
public:
  NestEmitter(ImplicitLocOpBuilder &b, const Nest &nest, int64_t tasks,
              Value task, const Formulas &formulas,
              const DenseMap<Buffer *, Value> &memory)
      : b(b), nest(nest), tasks(tasks), task(task), formulas(formulas),
        memory(memory) {}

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
  Value constant(int64_t value) {
    return b.create<arith::ConstantIndexOp>(value);
  }
  Value addScaled(Value sum, Value term, int64_t factor) {
    return b.createOrFold<arith::AddIOp>(
        sum, b.createOrFold<arith::MulIOp>(term, constant(factor)));
  }

  /// Runs `body` in these loops, carrying `value` through if there is one.
  Value fold(ArrayRef<Loop> loops, Value value,
             function_ref<Value(Value)> body) {
    if (loops.empty()) {
      Value result = body(value);
      values.clear();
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
  Value digitOf(Digit digit) {
    auto cut = [&](Value whole, int64_t range, int64_t low, int64_t high) {
      whole = b.createOrFold<arith::DivUIOp>(whole, constant(low));
      if (high >= range)
        return whole;
      return b.createOrFold<arith::RemUIOp>(whole, constant(high / low));
    };
    Variable variable = digit.variable;
    int64_t low = digit.divisor, high = low * digit.extent;
    if (const Scalar *definition = formulas.definitionOf(variable))
      return cut(boundedValue(definition, variable.range), variable.range, low,
                 high);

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

  Value boundedValue(const Scalar *definition, int64_t range) {
    Value value = valueOf(definition);
    if (value.getType().isIndex())
      return value;
    value = b.create<arith::IndexCastOp>(b.getIndexType(), value);
    return b.create<arith::MinUIOp>(value, constant(range - 1));
  }

  Value indexOf(const Index &index) {
    Value sum = constant(index.offset());
    for (Digit digit : llvm::reverse(index.digits()))
      sum = addScaled(sum, digitOf(digit), digit.factor);
    return sum;
  }

  Value addressOf(Buffer *buffer, const Index &address) {
    Value index = indexOf(address);
    return buffer->isPrivate && tasks > 1
               ? addScaled(index, task, -(buffer->count / tasks))
               : index;
  }

  Value load(Buffer *buffer, const Index &address) {
    Value value = b.create<memref::LoadOp>(memory.at(argumentOf(buffer)),
                                           addressOf(buffer, address));
    if (value.getType() == buffer->element)
      return value;
    return b.create<arith::TruncIOp>(buffer->element, value);
  }

  void store(const Store &target, Value value) {
    Value buffer = memory.lookup(argumentOf(target.buffer));
    if (!buffer)
      return;
    if (Type stored = storageType(value.getType()); stored != value.getType())
      value = b.create<arith::ExtUIOp>(stored, value);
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

  Value valueOf(const Scalar *scalar) {
    if (Value known = values.lookup(scalar))
      return known;
    Value value = compute(*scalar);
    return values[scalar] = value;
  }

  Value compute(const Scalar &scalar) {
    switch (scalar.kind) {
    case Scalar::Kind::Constant:
      return b.create<arith::ConstantOp>(scalar.constant);
    case Scalar::Kind::Position:
      if (!scalar.type)
        return indexOf(scalar.index);
      return b.create<arith::IndexCastOp>(scalar.type, indexOf(scalar.index));
    case Scalar::Kind::Load:
      for (const Store &earlier : nest.stores)
        if (earlier.buffer == scalar.buffer)
          return valueOf(earlier.value);
      return load(scalar.buffer, scalar.index);
    case Scalar::Kind::Apply:
      return emitElement(
          b, scalar.op,
          llvm::map_to_vector(scalar.operands,
                              [&](auto *operand) { return valueOf(operand); }));
    }
    llvm_unreachable("unknown kind of scalar");
  }

  ImplicitLocOpBuilder &b;
  const Nest &nest;
  int64_t tasks;
  Value task;
  const Formulas &formulas;
  const DenseMap<Buffer *, Value> &memory;
  SmallVector<std::pair<Loop, Value>> open;
  DenseMap<const Scalar *, Value> values;
};

} // namespace

EmittedKernel emitKernel(const Kernel &kernel, const Formulas &formulas) {
  llvm::SetVector<Buffer *> arguments, onStack;
  DenseMap<Buffer *, const Nest *> firstUser;
  for (const Nest &nest : kernel.nests) {
    for (const Access &access : nest.accesses) {
      if (!access.buffer->isPrivate)
        arguments.insert(argumentOf(access.buffer));
      else if (firstUser.try_emplace(access.buffer, &nest).first->second !=
                   &nest ||
               nest.kind != Nest::Kind::Assign)
        onStack.insert(access.buffer);
    }
  }

  Location loc = kernel.nests.front().loc;
  ImplicitLocOpBuilder b(loc, loc.getContext());
  auto typeOf = [](Buffer *buffer, int64_t parts) {
    return MemRefType::get(buffer->count / parts, storageType(buffer->element));
  };
  SmallVector<Type> types;
  for (Buffer *buffer : arguments)
    types.push_back(typeOf(buffer, 1));
  types.push_back(b.getIndexType());
  auto function =
      b.create<func::FuncOp>("kernel", b.getFunctionType(types, {}));
  b.setInsertionPointToStart(function.addEntryBlock());

  DenseMap<Buffer *, Value> memory;
  for (auto [buffer, argument] : llvm::zip(arguments, function.getArguments()))
    memory[buffer] = argument;
  for (Buffer *buffer : onStack)
    memory[buffer] = b.create<memref::AllocaOp>(typeOf(buffer, kernel.tasks),
                                                b.getI64IntegerAttr(64));
  for (const Nest &nest : kernel.nests) {
    b.setLoc(nest.loc);
    NestEmitter(b, nest, kernel.tasks, function.getArguments().back(), formulas,
                memory)
        .emit();
  }
  b.create<func::ReturnOp>();
  return {function, SmallVector<Buffer *>(arguments.getArrayRef())};
}

} // namespace epl::codegen
