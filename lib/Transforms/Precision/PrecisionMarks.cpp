// Sets and hands on the precision of single products.

#include "../Marks.h"
#include "epl/Transforms/Dataflow.h"

using namespace mlir;

namespace epl {

static bool isProduct(Operation *op) {
  auto math = dyn_cast<nn::MathOpInterface>(op);
  return math && math.getPrecision() == nn::Precision::Reduced;
}

void inheritPrecision(Operation *source,
                      llvm::iterator_range<Block::iterator> made) {
  if (Attribute precision = source->getDiscardableAttr(precisionAttrName))
    for (Operation &op : made)
      if (isProduct(&op))
        op.setDiscardableAttr(precisionAttrName, precision);
}

static bool isOuterProduct(Operation *op) {
  auto contract = dyn_cast<nn::ContractOp>(op);
  return contract && contract.getFlops() == 2 * nn::countOf(contract);
}

void markExactProducts(ModelOp model) {
  SymbolTable symbols(model);
  auto readsWeight = [&](Operation *op) {
    auto read = dyn_cast<ReadOp>(op);
    return read && nn::isFloat(read) &&
           symbols.lookup<ParameterOp>(read.getParameter()).getRole() ==
               Role::Weight;
  };
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    OpSet weighted = downstreamOf(function, readsWeight);
    for (Operation &op : function.getOps())
      if (isProduct(&op) && !op.hasAttr(precisionAttrName) &&
          (!weighted.contains(&op) || isOuterProduct(&op)))
        op.setDiscardableAttr(precisionAttrName,
                              StringAttr::get(model.getContext(), "f32"));
  }
}

} // namespace epl
