// Verifiers of the library calls.

#include "epl/Dialect/Exec/Ops.h"

using namespace mlir;

namespace epl::exec {

static ArrayRef<int64_t> shapeOf(Value view) {
  return cast<MemRefType>(view.getType()).getShape();
}

static LogicalResult verifyCounts(LibraryCall call, size_t inputs,
                                  size_t outputs) {
  if (call.getInputs().size() == inputs && call.getOutputs().size() == outputs)
    return success();
  return call.emitOpError()
         << "needs " << inputs << " inputs and " << outputs << " outputs";
}

DictionaryAttr optionsOf(LibraryCall call) {
  NamedAttrList options(call->getAttrDictionary());
  options.erase("operandSegmentSizes");
  return options.getDictionary(call.getContext());
}

LogicalResult MatmulOp::verify() {
  StringRef epilogue = getEpilogue().value_or("none");
  if (!llvm::is_contained({"none", "relu", "gelu", "gelu_grad"}, epilogue))
    return emitOpError() << "has the unknown epilogue '" << epilogue << "'";
  size_t inputs = 2 + (getHasBias().value_or(false) ? 1 : 0) +
                  (epilogue == "gelu_grad" ? 1 : 0);
  if (ArrayAttr formats = getFp8FormatsAttr()) {
    if (formats.size() != 2 || inputs != 2 || epilogue != "none" ||
        !llvm::all_of(
            formats.getAsValueRange<StringAttr>(),
            [](StringRef name) { return name == "e4m3" || name == "e5m2"; }))
      return emitOpError("needs two of e4m3 and e5m2 for fp8, and no epilogue");
    inputs += 2;
  }
  bool saves = epilogue == "gelu" && getOutputs().size() == 2;
  if (failed(verifyCounts(*this, inputs, saves ? 2 : 1)))
    return failure();
  ArrayRef<int64_t> a = shapeOf(getInputs()[0]), b = shapeOf(getInputs()[1]),
                    c = shapeOf(getOutputs()[0]);
  if (c.size() < 2 || a.size() != c.size() || b.size() != c.size() ||
      a.drop_back() != c.drop_back() || b.drop_back(2) != c.drop_back(2) ||
      a.back() != b.drop_back().back() || b.back() != c.back())
    return emitOpError("needs matrices of M x K, K x N and M x N");
  return success();
}

LogicalResult GroupedMatmulOp::verify() {
  if (failed(verifyCounts(*this, 3, 1)))
    return failure();
  ArrayRef<int64_t> a = shapeOf(getInputs()[0]), b = shapeOf(getInputs()[1]),
                    c = shapeOf(getOutputs()[0]);
  ArrayRef<int64_t> matrices = b.size() == 3 ? b : c;
  if (a.size() != 2 || matrices.size() != 3 || b.size() + c.size() != 5 ||
      shapeOf(getInputs()[2]) != matrices.take_front())
    return emitOpError("needs a matrix and a size for each group");
  return success();
}

LogicalResult SortOp::verify() { return verifyCounts(*this, 1, 2); }

template <typename Op>
static LogicalResult verifyWindowed(Op op, size_t inputs) {
  if (failed(verifyCounts(op, inputs, 1)))
    return failure();
  size_t spatial = op.getStrides().size();
  for (Value view : llvm::concat<Value>(op.getInputs(), op.getOutputs()))
    if (shapeOf(view).size() != spatial + 2)
      return op.emitOpError() << "needs views of rank " << spatial + 2;
  return success();
}

LogicalResult ConvOp::verify() { return verifyWindowed(*this, 2); }
LogicalResult ConvInputGradOp::verify() { return verifyWindowed(*this, 2); }
LogicalResult ConvFilterGradOp::verify() { return verifyWindowed(*this, 2); }
LogicalResult PoolOp::verify() { return verifyWindowed(*this, 1); }
LogicalResult PoolGradOp::verify() { return verifyWindowed(*this, 2); }

template <typename Op>
static size_t optionalInputsOf(Op op) {
  bool hasPositions = !op.getDropout().isZero() || op->hasAttr("all_queries");
  return (op.getHasBias() ? 1 : 0) + (hasPositions ? 2 : 0) +
         (op.getHasSegments().value_or(false) ? 2 : 0);
}

LogicalResult AttentionOp::verify() {
  return verifyCounts(*this, 3 + optionalInputsOf(*this), 2);
}

LogicalResult AttentionGradOp::verify() {
  return verifyCounts(*this, 6 + optionalInputsOf(*this), 3);
}

} // namespace epl::exec
