#include "CUDA/LibraryCalls.h"

#include "Support/Messages.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>
#include <ranges>

namespace epl::runtime::cuda {
namespace {

std::vector<size_t> allDims(const Shape &shape) {
  std::vector<size_t> dims(shape.size());
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

} // namespace

Operand Operand::dense(std::byte *data, ElementType type, const Shape &shape,
                       std::vector<size_t> order) {
  if (order.empty())
    order = allDims(shape);
  Operand operand{data, type, shape, Shape(shape.size())};
  int64_t stride = 1;
  for (size_t dim : std::views::reverse(order)) {
    operand.strides[dim] = stride;
    stride *= shape[dim];
  }
  return operand;
}

Floats Operand::floats() const {
  if (type == ElementType::F32)
    return {data, FloatType::F32};
  return {data, type == ElementType::F16 ? FloatType::F16 : FloatType::BF16};
}

Operand Operand::slice(size_t dim, int64_t first, int64_t count) const {
  Operand part = *this;
  part.data = data + first * strides[dim] * byteWidth(type);
  part.shape[dim] = count;
  return part;
}

Operand Operand::transposed() const {
  Operand other = *this;
  for (Shape *list : {&other.shape, &other.strides})
    std::swap(list->back(), (*list)[list->size() - 2]);
  return other;
}

Call::Call(Handles &handles, const CallOp &op, std::byte *arena)
    : handles(handles), gpu(handles.gpu), routine(op.routine),
      attributes(*op.attributes), workspace(arena + op.workspaceOffset),
      workspaceBytes(op.workspaceBytes) {
  auto operandOf = [&](const View &view) {
    return Operand{arena + view.offset, view.type, view.shape, view.strides};
  };
  std::ranges::transform(op.inputs, std::back_inserter(inputs), operandOf);
  std::ranges::transform(op.outputs, std::back_inserter(outputs), operandOf);

  if (routine == "matmul")
    addMatmul(*this);
  else if (routine == "grouped_matmul")
    addGroupedMatmul(*this);
  else if (routine == "sort")
    addSort(*this);
  else if (routine.starts_with("conv"))
    addConvolution(*this);
  else if (routine == "attention")
    addAttention(*this);
  else if (routine == "attention_grad")
    addAttentionGrad(*this);
  else
    fail("there is no routine ", quote(routine));
}

std::byte *Call::spare() const { return workspace + workspaceTaken; }

std::byte *Call::temporary(int64_t bytes) {
  if (bytes > spareBytes())
    fail("it needs ", workspaceTaken + bytes,
         " bytes of workspace or more, but the compiler gave it ",
         workspaceBytes);
  constexpr int64_t alignment = 256;
  std::byte *start = spare();
  workspaceTaken +=
      std::min((bytes + alignment - 1) / alignment * alignment, spareBytes());
  return start;
}

Operand Call::temporary(ElementType type, const Shape &shape,
                        std::vector<size_t> order) {
  return Operand::dense(temporary(elementCount(shape) * byteWidth(type)), type,
                        shape, std::move(order));
}

void Call::copy(const Operand &source, const Operand &target) {
  std::vector<size_t> order = allDims(target.shape);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t dim) { return target.strides[dim]; });
  CopyArguments arguments{source.floats(), target.floats(),
                          elementCount(target.shape)};
  std::ranges::fill(arguments.shape, 1);
  for (size_t i = 0; i < order.size(); ++i) {
    arguments.shape[i] = target.shape[order[i]];
    arguments.sourceStrides[i] = source.strides[order[i]];
    arguments.targetStrides[i] = target.strides[order[i]];
  }
  steps.push_back(gpu.step("eplCopy", arguments.count, arguments));
}

void Call::clear(const Operand &target) {
  steps.push_back(gpu.clear(target.data, target.bytes()));
}

} // namespace epl::runtime::cuda
