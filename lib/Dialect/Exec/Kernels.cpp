// The syntax of indices, and the verifiers of nests and fusions.

#include "epl/Dialect/Exec/Ops.h"

using namespace mlir;

namespace epl::exec {

void printIndex(OpAsmPrinter &printer, Operation *, DenseI64ArrayAttr index,
                OperandRange variables) {
  ArrayRef<int64_t> terms = index.asArrayRef().drop_front();
  printer << "[" << index[0];
  for (; terms.size() >= termSize; terms = terms.drop_front(termSize)) {
    printer << " + ";
    if (terms[0] < firstBoundVariable)
      printer << (terms[0] == 0 ? "i" : "j");
    else
      printer << variables[terms[0] - firstBoundVariable];
    if (terms[1] != 1)
      printer << " floordiv " << terms[1];
    printer << " mod " << terms[2];
    if (terms[3] != 1)
      printer << " * " << terms[3];
  }
  printer << "]";
}

ParseResult
parseIndex(OpAsmParser &parser, DenseI64ArrayAttr &index,
           SmallVectorImpl<OpAsmParser::UnresolvedOperand> &variables) {
  SmallVector<int64_t> numbers(1);
  if (parser.parseLSquare() || parser.parseInteger(numbers[0]))
    return failure();
  while (succeeded(parser.parseOptionalPlus())) {
    int64_t variable = 0, divisor = 1, extent = 0, factor = 1;
    if (succeeded(parser.parseOptionalKeyword("j"))) {
      variable = 1;
    } else if (failed(parser.parseOptionalKeyword("i"))) {
      variable = firstBoundVariable + std::ssize(variables);
      if (parser.parseOperand(variables.emplace_back()))
        return failure();
    }
    if ((succeeded(parser.parseOptionalKeyword("floordiv")) &&
         parser.parseInteger(divisor)) ||
        parser.parseKeyword("mod") || parser.parseInteger(extent) ||
        (succeeded(parser.parseOptionalStar()) && parser.parseInteger(factor)))
      return failure();
    numbers.append({variable, divisor, extent, factor});
  }
  index = parser.getBuilder().getDenseI64ArrayAttr(numbers);
  return parser.parseRSquare();
}

template <typename Op>
static LogicalResult verifyIndex(Op op) {
  ArrayRef<int64_t> terms = op.getIndex();
  bool isValid = terms.size() % termSize == 1;
  for (size_t at = 1; isValid && at < terms.size(); at += termSize)
    isValid = terms[at] >= 0 &&
              terms[at] - firstBoundVariable <
                  static_cast<int64_t>(op.getVariables().size()) &&
              terms[at + 1] > 0 && terms[at + 2] > 0;
  for (Value variable : op.getVariables())
    isValid &= static_cast<bool>(variable.getDefiningOp<BoundOp>());
  if (isValid)
    return success();
  return op.emitOpError("needs an index over i, j and results of exec.bound, "
                        "with positive divisors and extents");
}

LogicalResult NestOp::verifyRegions() {
  bool assigns = getKind() == NestKind::Assign;
  if (assigns && getSerial() != 1)
    return emitOpError("has no serial counter if it assigns");
  auto stores = llvm::count_if(getOps(), llvm::IsaPred<StoreOp, SumColumnsOp>);
  if (stores == 0 || (stores > 1 && !assigns && getKind() != NestKind::Reduce))
    return emitOpError("needs a store, and only one if it scatters or scans");
  for (Operation &op : getOps()) {
    if (failed(llvm::TypeSwitch<Operation *, LogicalResult>(&op)
                   .Case<PositionOp, LoadOp, StoreOp>(
                       [](auto indexed) { return verifyIndex(indexed); })
                   .Default(success())))
      return failure();
    if (auto store = dyn_cast<StoreOp>(op);
        store && store.getCondition() && getKind() != NestKind::Scatter)
      return store.emitOpError("may have a condition only in a scatter");
    if (auto sum = dyn_cast<SumColumnsOp>(op);
        sum && (!assigns || getParallel() % sum.getColumns() != 0))
      return sum.emitOpError("needs an assign nest over whole rows");
  }
  return success();
}

LogicalResult FusionOp::verifyRegions() {
  auto divides = [&](Operation &op) {
    auto nest = dyn_cast<NestOp>(op);
    return nest && nest.getParallel() % getTasks() == 0;
  };
  if (getBody()->empty() || !llvm::all_of(getOps(), divides))
    return emitOpError("takes nests whose parallel counters its tasks divide");
  return success();
}

} // namespace epl::exec
