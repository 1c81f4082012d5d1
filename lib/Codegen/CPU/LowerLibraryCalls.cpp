// Matmuls, convolutions, pooling and attention, as calls of the runtime's
// library calls. docs/program-format.md says which layouts each one takes.

#include "../Lowering.h"
#include "epl/Dialect/Exec/Ops.h"

using namespace mlir;

namespace epl::codegen {

void Lowering::call(Operation *op, StringRef routine,
                    const NamedAttrList &options, ArrayRef<View> inputs,
                    ArrayRef<View> outputs) {
  schedule.append(Action{
      op->getLoc(), SmallVector<View, 0>(inputs), SmallVector<View, 0>(outputs),
      [routine, options = options.getDictionary(op->getContext())](
          OpBuilder &b, Location loc, ValueRange reads, ValueRange writes) {
        b.create<exec::CallOp>(loc, routine, options, reads, writes);
      }});
}

//===----------------------------------------------------------------------===//
// Matmuls
//===----------------------------------------------------------------------===//

/// Whether the last two dimensions are a matrix, by rows or by columns.
static bool isMatrix(const View &view) {
  size_t column = view.shape.size() - 1, row = column - 1;
  auto runsAlong = [&](size_t inner, size_t outer) {
    return (view.shape[inner] == 1 || view.strides[inner] == 1) &&
           (view.shape[outer] == 1 || view.strides[outer] >= view.shape[inner]);
  };
  return runsAlong(column, row) || runsAlong(row, column);
}

void Lowering::lower(nn::ContractOp op) {
  nn::Equation letters = op.getLetters();
  std::string batch, rows, columns, summed;
  for (char letter : letters.result)
    (!letters.rhs.contains(letter)   ? rows
     : !letters.lhs.contains(letter) ? columns
                                     : batch) += letter;
  for (char letter : letters.lhs)
    if (!letters.result.contains(letter))
      summed += letter;

  auto groupsOf = [&](StringRef word, StringRef first, StringRef second) {
    auto dimOf = [&](char letter) -> int64_t { return word.find(letter); };
    Grouping groups;
    for (char letter : batch)
      groups.push_back({dimOf(letter)});
    groups.push_back(llvm::map_to_vector(first, dimOf));
    groups.push_back(llvm::map_to_vector(second, dimOf));
    return groups;
  };
  auto orderOf = [](const Grouping &groups) {
    nn::Shape order;
    for (const nn::Shape &group : groups)
      order.append(group);
    return order;
  };
  auto matrixOf = [&](Value value, const Grouping &groups) {
    return viewOf(value, groups, orderOf(groups), isMatrix);
  };
  View lhs = matrixOf(op.getLhs(), groupsOf(letters.lhs, rows, summed));
  View rhs = matrixOf(op.getRhs(), groupsOf(letters.rhs, summed, columns));

  Grouping groups = groupsOf(letters.result, rows, columns);
  if (Buffer *sum = sums.lookup(op)) {
    View whole = wholeOf(sum);
    if (std::optional<View> target = findView(op, groups, &whole);
        target && isMatrix(*target)) {
      claimSum(op);
      NamedAttrList options;
      options.set("adds", BoolAttr::get(op.getContext(), true));
      return call(op, "matmul", options, {lhs, rhs}, *target);
    }
  }
  View result = newView(op, rowMajor(op));
  if (std::optional<View> plain = findView(op, groups, &result);
      !plain || !isMatrix(*plain))
    result = View::dense(result.buffer, result.shape, orderOf(groups));
  formulas.setStored(op, result);
  call(op, "matmul", {}, {lhs, rhs}, matrixOf(op, groups));
}

//===----------------------------------------------------------------------===//
// Convolution and pooling
//===----------------------------------------------------------------------===//

/// The operands and results that the library calls take channels-last.
static SmallVector<Value> imagesOf(Operation *op) {
  if (isa<nn::ConvOp, nn::ConvInputGradOp, nn::PoolOp>(op))
    return {op->getOperand(0), op->getResult(0)};
  if (isa<nn::ConvFilterGradOp>(op))
    return op->getOperands();
  if (isa<nn::PoolGradOp>(op))
    return {op->getOperand(0), op->getOperand(1), op->getResult(0)};
  return {};
}

static nn::Shape channelsLastOrder(Value image) {
  nn::Shape order = nn::otherDims(nn::rankOf(image), 1);
  order.push_back(1);
  return order;
}

// Values between two convolutions keep their order, so that no layer
// transposes.
void Lowering::findChannelsLast(FunctionOp function) {
  for (Operation &op : function.getOps()) {
    channelsLast.insert_range(imagesOf(&op));
    if ((op.hasTrait<nn::PerElement>() ||
         isa<nn::ConcatOp, nn::PadOp, nn::SliceOp, OptimizationBarrierOp>(
             op)) &&
        llvm::any_of(op.getOperands(),
                     [&](Value input) { return channelsLast.contains(input); }))
      channelsLast.insert(op.getResult(0));
  }
}

nn::Shape Lowering::orderOf(Value value) const {
  return channelsLast.contains(value) ? channelsLastOrder(value)
                                      : rowMajor(value);
}

void Lowering::lowerWindowed(Operation *op) {
  bool secondIsFilter = isa<nn::ConvOp, nn::ConvInputGradOp>(op);
  SmallVector<View> inputs;
  for (auto [index, input] : llvm::enumerate(op->getOperands()))
    inputs.push_back(denseView(input, index == 1 && secondIsFilter
                                          ? rowMajor(input)
                                          : channelsLastOrder(input)));
  Value result = op->getResult(0);
  View output = allocate(result, isa<nn::ConvFilterGradOp>(op)
                                     ? rowMajor(result)
                                     : channelsLastOrder(result));

  Builder b(op);
  NamedAttrList options;
  for (StringRef name :
       {"window", "strides", "dilations", "low", "high", "groups"})
    if (Attribute value = op->getAttr(name))
      options.set(name, value);
  if (auto kind = op->getAttrOfType<nn::PoolKindAttr>("kind"))
    options.set("kind", b.getStringAttr(stringifyPoolKind(kind.getValue())));
  else if (!options.get("groups"))
    options.set("groups", b.getI64IntegerAttr(1));
  call(op, op->getName().stripDialect(), options, inputs, output);
}

} // namespace epl::codegen
