#include "BufferTable.h"

#include "../Kernel/Buffers.h"
#include "epl/Codegen/Codegen.h"

using namespace mlir;

namespace epl::codegen {

View View::dense(Buffer *buffer, ArrayRef<int64_t> shape,
                 ArrayRef<int64_t> order) {
  nn::Shape physical = computeSuffixProduct(applyPermutation(shape, order));
  return {buffer, 0, nn::Shape(shape),
          applyPermutation(physical, invertPermutationVector(order))};
}

bool View::hasOrder(ArrayRef<int64_t> order) const {
  nn::Shape expected = dense(buffer, shape, order).strides;
  return llvm::all_of(order, [&](int64_t dim) {
    return shape[dim] == 1 || strides[dim] == expected[dim];
  });
}

bool View::isRowMajor() const {
  return hasOrder(nn::otherDims(std::ssize(shape), {}));
}

MemRefType denseType(ArrayRef<int64_t> shape, Type element, bool onHost) {
  return MemRefType::get(
      shape, storageType(element), MemRefLayoutAttrInterface(),
      onHost ? StringAttr::get(element.getContext(), exec::hostSpace)
             : Attribute());
}

Value BufferTable::memoryOf(Buffer *buffer, Location loc) {
  if (buffer->memory)
    return buffer->memory;
  auto b = OpBuilder::atBlockBegin(function.getBody());
  MemRefType type = denseType(buffer->count, buffer->element, buffer->isOnHost);
  if (buffer->isGlobal())
    buffer->memory =
        b.create<exec::GlobalOp>(loc, type, buffer->global.getValue());
  else
    buffer->memory = b.create<exec::BufferOp>(loc, type);
  return buffer->memory;
}

Value BufferTable::memoryOf(OpBuilder &b, const View &view, Location loc) {
  MemRefType type =
      denseType(view.shape, view.buffer->element, view.buffer->isOnHost);
  if (!view.isRowMajor())
    type = MemRefType::Builder(type).setLayout(
        StridedLayoutAttr::get(b.getContext(), 0, view.strides));
  Value whole = memoryOf(view.buffer, loc);
  if (whole.getType() == type)
    return whole;
  return b.create<exec::ViewOp>(loc, type, whole, view.offset);
}

void BufferTable::finish() {
  for (Buffer &buffer : buffers) {
    if (!buffer.memory || buffer.isGlobal())
      continue;
    auto op = buffer.memory.getDefiningOp<exec::BufferOp>();
    if (buffer.isOfWeights)
      op->setDiscardableAttr(ofWeightsAttrName, UnitAttr::get(op.getContext()));
    if (buffer.updates) {
      memoryOf(buffer.updates, op.getLoc());
      op.setUpdatesAttr(FlatSymbolRefAttr::get(buffer.updates->global));
    }
    if (buffer.parent) {
      Value bucket = memoryOf(buffer.parent, op.getLoc());
      op.getParentMutable().assign(bucket);
      op.setStart(buffer.start);
      op->moveAfter(bucket.getDefiningOp());
    }
  }
}

} // namespace epl::codegen
