// Operations that move elements: each is a list of offsets to take or put.

#include "Frame.h"

using namespace mlir;

namespace epl::interpreter {
namespace {

void run(nn::BroadcastOp op, Frame &frame) {
  const Tensor &input = frame[op.getInput()];
  Tensor &result = frame.define(op);
  SmallVector<int64_t> strides(result.shape().size(), 0);
  for (auto [dim, stride] :
       llvm::zip_equal(op.getDims(), rowMajorStrides(input.shape())))
    strides[dim] = stride;
  result.take(input, stridedOffsets(result.shape(), strides));
}

void run(nn::ReshapeOp op, Frame &frame) {
  frame.copy(op, frame[op.getInput()]);
}

void run(nn::InRangeOp op, Frame &frame) {
  frame.copy(op, frame[op.getInput()]);
}

void run(nn::TransposeOp op, Frame &frame) {
  const Tensor &input = frame[op.getInput()];
  Tensor &result = frame.define(op);
  SmallVector<int64_t> inputStrides = rowMajorStrides(input.shape());
  SmallVector<int64_t> strides;
  for (int64_t dim : op.getPermutation())
    strides.push_back(inputStrides[dim]);
  result.take(input, stridedOffsets(result.shape(), strides));
}

/// Where in `whole` the elements `starts + i * steps` of `part` lie.
Offsets partOffsets(const Tensor &whole, const Tensor &part,
                    ArrayRef<int64_t> starts, ArrayRef<int64_t> steps) {
  SmallVector<int64_t> strides = rowMajorStrides(whole.shape());
  int64_t base = 0;
  for (auto [stride, start, step] : llvm::zip_equal(strides, starts, steps)) {
    base += start * stride;
    stride = wrappingMul(stride, step);
  }
  return stridedOffsets(part.shape(), strides, base);
}

void run(nn::SliceOp op, Frame &frame) {
  const Tensor &input = frame[op.getInput()];
  Tensor &result = frame.define(op);
  result.take(input, partOffsets(input, result, op.getStarts(), op.getSteps()));
}

void run(nn::PadOp op, Frame &frame) {
  const Tensor &input = frame[op.getInput()];
  Tensor &result = frame.define(op);
  result.put(input, partOffsets(result, input, op.getStarts(), op.getSteps()));
}

void run(nn::ConcatOp op, Frame &frame) {
  Tensor &result = frame.define(op);
  SmallVector<int64_t> strides = rowMajorStrides(result.shape());
  int64_t base = 0;
  for (Value value : op.getInputs()) {
    const Tensor &input = frame[value];
    result.put(input, stridedOffsets(input.shape(), strides, base));
    base += input.shape()[op.getAxis()] * strides[op.getAxis()];
  }
}

/// The offset of `table[b, p, indices[b, i], q]` for each (b, p, i, q).
Offsets tableOffsets(const Tensor &table, const Tensor &indices, uint64_t axis,
                     uint64_t batch) {
  ArrayRef<int64_t> shape = table.shape();
  int64_t bSize = product(shape.take_front(batch));
  int64_t pSize = product(shape.slice(batch, axis - batch));
  int64_t iSize = indices.size() / bSize;
  int64_t qSize = product(shape.drop_front(axis + 1));
  Offsets offsets;
  for (int64_t b = 0; b < bSize; ++b)
    for (int64_t p = 0; p < pSize; ++p)
      for (int64_t i = 0; i < iSize; ++i) {
        int64_t index = indices.integers[b * iSize + i];
        int64_t row = (b * pSize + p) * shape[axis] + index;
        for (int64_t q = 0; q < qSize; ++q)
          offsets.push_back(row * qSize + q);
      }
  return offsets;
}

void run(nn::GatherOp op, Frame &frame) {
  const Tensor &table = frame[op.getInput()];
  frame.define(op).take(table, tableOffsets(table, frame[op.getIndices()],
                                            op.getAxis(), op.getBatch()));
}

void run(nn::ScatterAddOp op, Frame &frame) {
  Tensor &table = frame.define(op);
  table.add(frame[op.getInput()], tableOffsets(table, frame[op.getIndices()],
                                               op.getAxis(), op.getBatch()));
}

} // namespace

bool runMovement(Operation *op, Frame &frame) {
  return dispatch<nn::BroadcastOp, nn::ReshapeOp, nn::TransposeOp, nn::SliceOp,
                  nn::PadOp, nn::ConcatOp, nn::GatherOp, nn::ScatterAddOp,
                  nn::InRangeOp>(op, [&](auto typed) { run(typed, frame); });
}

} // namespace epl::interpreter
