// What a mixture of experts needs: sorts, grouped matmuls and exchanges of
// rows. The host needs the groups' sizes, and reads each table of them once.

#include "Lowering.h"
#include "epl/Dialect/Exec/Ops.h"

using namespace mlir;

namespace epl::codegen {

void Lowering::lower(nn::ArgSortOp op) {
  Value input = op.getInput();
  int64_t length = nn::shapeOf(input).back();
  auto asRows = [&](const View &dense) {
    return View{dense.buffer,
                dense.offset,
                {nn::countOf(input) / length, length},
                {length, 1}};
  };
  NamedAttrList options;
  if (op.getDescending())
    options.set("descending", builder.getBoolAttr(true));
  View keys = asRows(denseView(input, rowMajor(input)));
  call(op, "sort", options, keys,
       {asRows(allocate(op.getOrder(), rowMajor(input))),
        asRows(allocate(op.getPlaces(), rowMajor(input)))});
}

bool Lowering::isKnownToHost(const View &sizes) {
  return !knownToHost.insert({sizes.buffer, sizes.offset}).second;
}

void Lowering::lowerGrouped(Operation *op) {
  auto matricesOf = [&](unsigned operand, bool transposed) {
    Value value = op->getOperand(operand);
    Grouping dims = ungrouped(value);
    if (transposed)
      std::swap(dims.back(), dims[dims.size() - 2]);
    return viewOf(value, dims, rowMajor(value), isMatrix);
  };
  auto matmul = dyn_cast<nn::GroupedMatmulOp>(op);
  SmallVector<View> inputs{matricesOf(0, !matmul),
                           matricesOf(1, matmul && matmul.getTransposed()),
                           denseView(op->getOperand(2), 0)};
  NamedAttrList options;
  if (isKnownToHost(inputs.back()))
    options.set("sizes_known", builder.getBoolAttr(true));
  Value result = op->getResult(0);
  Buffer *sum = matmul ? nullptr : claimSum(result);
  if (sum)
    options.set("adds", builder.getBoolAttr(true));
  call(op, "grouped_matmul", options, inputs,
       sum ? View::dense(sum, nn::shapeOf(result), rowMajor(result))
           : allocate(result, rowMajor(result)));
}

void Lowering::lower(ExchangeRowsOp op) {
  Location loc = op.getLoc();
  View counts = denseView(op.getCounts(), rowMajor(op.getCounts()));
  Value source = use(denseView(op.getInput(), rowMajor(op)), loc);
  Value table = use(counts, loc), target = use(allocate(op, rowMajor(op)), loc);
  builder.create<exec::ExchangeRowsOp>(loc, op.getAxis(), source, table, target,
                                       nn::bytesOf(op) / nn::shapeOf(op)[0],
                                       op.getBack(), isKnownToHost(counts));
}

} // namespace epl::codegen
