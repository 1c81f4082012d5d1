#include "Images.h"

using namespace mlir;

namespace epl::codegen {

/// The operands and results that the library calls take channels-last.
static SmallVector<Value> imagesOf(Operation *op) {
  if (isa<nn::ConvOp, nn::ConvInputGradOp, nn::PoolOp>(op))
    return {op->getOperand(0), op->getResult(0)};
  if (isa<nn::ConvFilterGradOp>(op))
    return op->getOperands();
  if (isa<nn::PoolGradOp>(op))
    return {op->getOperand(0), op->getOperand(1), op->getResult(0)};
  if (!op->hasAttr(pointwiseAttrName))
    return {};
  // The filter, or its gradient, is the one matrix among them.
  return llvm::filter_to_vector(
      SmallVector<Value>{op->getOperand(0), op->getOperand(1),
                         op->getResult(0)},
      [](Value tensor) { return nn::rankOf(tensor) > 2; });
}

nn::Shape channelsLastOrder(Value image) {
  nn::Shape order = nn::otherDims(nn::rankOf(image), 1);
  order.push_back(1);
  return order;
}

ValueSet findChannelsLast(FunctionOp function) {
  ValueSet channelsLast;
  for (Operation &op : function.getOps()) {
    channelsLast.insert_range(imagesOf(&op));
    if ((op.hasTrait<nn::PerElement>() ||
         isa<nn::ConcatOp, nn::PadOp, nn::SliceOp, OptimizationBarrierOp>(
             op)) &&
        llvm::any_of(op.getOperands(),
                     [&](Value input) { return channelsLast.contains(input); }))
      channelsLast.insert(op.getResult(0));
  }
  return channelsLast;
}

} // namespace epl::codegen
