#include "Emitter.h"

#include "../Arithmetic.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace epl::codegen {

Type storageType(Type element) {
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 8)
                              : element;
}

Buffer *argumentOf(Buffer *buffer) {
  while (buffer->host && buffer->host->count == buffer->count)
    buffer = buffer->host;
  return buffer;
}

SmallVector<Buffer *> localsOf(const Kernel &kernel) {
  llvm::SetVector<Buffer *> locals;
  DenseMap<Buffer *, const Nest *> firstUser;
  for (const Nest &nest : kernel.nests)
    for (const Access &access : nest.accesses)
      if (access.buffer->isPrivate &&
          (firstUser.try_emplace(access.buffer, &nest).first->second != &nest ||
           nest.kind != Nest::Kind::Assign))
        locals.insert(access.buffer);
  return SmallVector<Buffer *>(locals.getArrayRef());
}

/// A kernel that works on a part of a bucket gets just that part. Those of
/// equal layers are then equal, wherever their parts lie.
static SmallVector<View, 0> argumentsOf(const Kernel &kernel) {
  llvm::MapVector<Buffer *, std::pair<int64_t, int64_t>> reach;
  for (const Nest &nest : kernel.nests) {
    for (const Access &access : nest.accesses) {
      if (access.buffer->isPrivate)
        continue;
      auto &[low, high] =
          reach.try_emplace(argumentOf(access.buffer), INT64_MAX, 0)
              .first->second;
      low = std::min(low, access.address.lowest());
      high = std::max(high, access.address.highest());
    }
  }
  constexpr int64_t alignment = 16; // Elements: enough for any vector access.
  SmallVector<View, 0> arguments;
  for (auto [buffer, range] : reach) {
    int64_t start = std::max<int64_t>(range.first, 0) / alignment * alignment;
    int64_t end =
        start == 0 ? buffer->count : std::min(range.second + 1, buffer->count);
    arguments.push_back({buffer, start, {end - start}, {1}});
  }
  return arguments;
}

EmittedKernel declareKernel(ImplicitLocOpBuilder &b, const Kernel &kernel,
                            Memory &memory) {
  SmallVector<View, 0> arguments = argumentsOf(kernel);
  SmallVector<Type> types;
  for (const View &view : arguments)
    types.push_back(
        MemRefType::get(view.shape, storageType(view.buffer->element)));
  types.push_back(b.getIndexType());
  auto function =
      b.create<func::FuncOp>("kernel", b.getFunctionType(types, {}));
  b.setInsertionPointToStart(function.addEntryBlock());
  for (auto [view, argument] : llvm::zip(arguments, function.getArguments())) {
    memory.memrefs[view.buffer] = argument;
    memory.starts[view.buffer] = view.offset;
  }
  return {function, std::move(arguments), kernel.tasks};
}

Value ScalarEmitter::constant(int64_t value) {
  return b.create<arith::ConstantOp>(b.getIntegerAttr(indexType, value));
}

Value ScalarEmitter::addScaled(Value sum, Value term, int64_t factor) {
  return b.createOrFold<arith::AddIOp>(
      sum, b.createOrFold<arith::MulIOp>(term, constant(factor)));
}

Value ScalarEmitter::cut(Value whole, int64_t range, int64_t low,
                         int64_t high) {
  whole = b.createOrFold<arith::DivUIOp>(whole, constant(low));
  if (high >= range)
    return whole;
  return b.createOrFold<arith::RemUIOp>(whole, constant(high / low));
}

Value ScalarEmitter::toStorage(Value value) {
  Type stored = storageType(value.getType());
  return stored == value.getType() ? value
                                   : b.create<arith::ExtUIOp>(stored, value);
}

Value ScalarEmitter::fromStorage(Value value, Type element) {
  return value.getType() == element ? value
                                    : b.create<arith::TruncIOp>(element, value);
}

Value ScalarEmitter::resize(Value value, Type type) {
  Type from = value.getType();
  if (from == type)
    return value;
  if (from.isIndex() || type.isIndex())
    return b.create<arith::IndexCastOp>(type, value);
  if (from.getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth())
    return b.create<arith::ExtSIOp>(type, value);
  return b.create<arith::TruncIOp>(type, value);
}

Value ScalarEmitter::digitOf(Digit digit) {
  Variable variable = digit.variable;
  if (const Scalar *definition = formulas.definitionOf(variable))
    return cut(boundedValue(definition, variable.range), variable.range,
               digit.divisor, digit.divisor * digit.extent);
  return counterDigit(digit);
}

Value ScalarEmitter::boundedValue(const Scalar *definition, int64_t range) {
  Value value = valueOf(definition);
  // A position has no type, and is in range already.
  if (!definition->type)
    return value;
  return b.create<arith::MinUIOp>(resize(value, indexType),
                                  constant(range - 1));
}

Value ScalarEmitter::indexOf(const Index &index) {
  Value sum = constant(index.offset());
  for (Digit digit : llvm::reverse(index.digits()))
    sum = addScaled(sum, digitOf(digit), digit.factor);
  return sum;
}

Value ScalarEmitter::valueOf(const Scalar *scalar) {
  if (Value known = values.lookup(scalar))
    return known;
  Value value = compute(*scalar);
  return values[scalar] = value;
}

Value ScalarEmitter::compute(const Scalar &scalar) {
  switch (scalar.kind) {
  case Scalar::Kind::Constant:
    return b.create<arith::ConstantOp>(scalar.constant);
  case Scalar::Kind::Position:
    return resize(indexOf(scalar.index), scalar.type ? scalar.type : indexType);
  case Scalar::Kind::Load:
    for (const Store &earlier : nest.stores)
      if (earlier.buffer == scalar.buffer)
        return valueOf(earlier.value);
    return load(scalar.buffer, scalar.index);
  case Scalar::Kind::Apply:
    return emitElement(b, scalar.op,
                       llvm::map_to_vector(scalar.operands, [&](auto *operand) {
                         return valueOf(operand);
                       }));
  }
  llvm_unreachable("unknown kind of scalar");
}

} // namespace epl::codegen
