// Attention as batched products and a softmax, a block of queries at a time.

#include "CUDA/Routines.h"
#include "Support/Messages.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>

namespace epl::runtime::cuda {
namespace {

constexpr size_t rowDim = 2, keyDim = 3;

Rows rowsOf(const Operand &operand) {
  return {operand.data, operand.strides[0], operand.strides[1],
          operand.strides.size() > rowDim ? operand.strides[rowDim] : 0};
}

/// The blocks of scores of one call.
class ScoreBlocks {
public:
  /// The optional inputs start at `extras`.
  ScoreBlocks(Call &call, size_t extras, const Operand &lse)
      : call(call), batchAndHeads{lse.shape[0], lse.shape[1]} {
    arguments.heads = static_cast<int32_t>(lse.shape[1]);
    arguments.allRows = static_cast<int32_t>(lse.shape[rowDim]);
    arguments.allKeys = static_cast<int32_t>(call.inputs[1].shape[rowDim]);
    arguments.lse = rowsOf(lse);
    arguments.scale = call.attributes.at("scale");
    arguments.causal = call.attributes.at("causal");
    arguments.dropout = call.attributes.at("dropout");
    if (call.attributes.at("has_bias"))
      arguments.bias = rowsOf(call.inputs.at(extras++));
    if (arguments.dropout > 0) {
      arguments.key = reinterpret_cast<uint64_t *>(call.inputs.at(extras).data);
      arguments.positions = rowsOf(call.inputs.at(extras + 1));
    }

    // Products need tall blocks. Low ones skip more of what `causal` hides, and
    // keep memory linear in the sequence's length.
    constexpr int64_t fewestRows = 16, mostRows = 256, mostScores = 32 << 20;
    int64_t perRow = elementCount(batchAndHeads) * padded(arguments.allKeys);
    height = std::min<int64_t>(
        std::clamp(mostScores / perRow / fewestRows * fewestRows, fewestRows,
                   mostRows),
        arguments.allRows);
    capacity = perRow * height;
  }

  bool isWhole() const {
    return height == arguments.allRows &&
           (!arguments.causal || arguments.allRows >= arguments.allKeys);
  }

  /// Room for any block.
  std::byte *allocate(ElementType type) {
    return call.temporary(capacity * byteWidth(type));
  }

  /// Moves to the next block, if there is one.
  bool next() {
    arguments.firstRow += arguments.rows;
    arguments.rows = static_cast<int32_t>(
        std::min<int64_t>(height, arguments.allRows - arguments.firstRow));
    arguments.rowCount = elementCount(batchAndHeads) * arguments.rows;
    arguments.keys = arguments.allKeys;
    if (arguments.causal)
      arguments.keys =
          std::min(arguments.keys, arguments.firstRow + arguments.rows);
    arguments.pitch = padded(arguments.keys);
    arguments.team = static_cast<int32_t>(
        std::bit_floor(std::clamp(arguments.keys / 8U, 1U, 32U)));
    return arguments.rows > 0;
  }

  Operand block(std::byte *data, ElementType type) const {
    return Operand::dense(data, type,
                          {batchAndHeads[0], batchAndHeads[1], arguments.rows,
                           arguments.pitch})
        .slice(keyDim, 0, arguments.keys);
  }
  /// The block's part of a tensor with a row for each query, or for each key.
  Operand queries(const Operand &operand) const {
    return operand.slice(rowDim, arguments.firstRow, arguments.rows);
  }
  Operand keys(const Operand &operand) const {
    return operand.slice(rowDim, 0, arguments.keys);
  }

  void run(const char *kernel, ElementType type) {
    call.steps.push_back(call.gpu.step(concat(kernel, "_", nameOf(type)),
                                       arguments.rowCount * arguments.team,
                                       arguments));
  }

  ScoreArguments arguments{};

private:
  /// Tensor cores want rows that start on 16 bytes.
  static int32_t padded(int32_t keys) { return (keys + 7) / 8 * 8; }

  Call &call;
  Shape batchAndHeads;
  int64_t height, capacity;
};

} // namespace

void addAttention(Call &call) {
  const Operand &q = call.inputs[0], &k = call.inputs[1], &v = call.inputs[2];
  ScoreBlocks blocks(call, /*extras=*/3, call.outputs[1]);
  std::byte *scores = blocks.allocate(ElementType::F32);
  std::byte *probabilities = blocks.allocate(q.type);
  blocks.arguments.scores = reinterpret_cast<float *>(scores);
  blocks.arguments.probabilities = probabilities;
  while (blocks.next()) {
    call.multiply(blocks.queries(q), blocks.keys(k).transposed(),
                  blocks.block(scores, ElementType::F32));
    blocks.run("eplSoftmax", q.type);
    call.multiply(blocks.block(probabilities, q.type), blocks.keys(v),
                  blocks.queries(call.outputs[0]));
  }
}

void addAttentionGrad(Call &call) {
  const Operand &q = call.inputs[0], &k = call.inputs[1], &v = call.inputs[2];
  const Operand &out = call.inputs[3];
  ScoreBlocks blocks(call, /*extras=*/6, call.inputs[4]);
  std::byte *scores = blocks.allocate(ElementType::F32);
  std::byte *probabilityGrads = blocks.allocate(ElementType::F32);
  std::byte *probabilities = blocks.allocate(q.type);
  std::byte *scoreGrads = blocks.allocate(q.type);
  ScoreArguments &arguments = blocks.arguments;
  arguments.scores = reinterpret_cast<float *>(scores);
  arguments.probabilityGrads = reinterpret_cast<float *>(probabilityGrads);
  arguments.probabilities = probabilities;
  arguments.scoreGrads = scoreGrads;
  arguments.out = rowsOf(out);
  arguments.outGrad = rowsOf(call.inputs[5]);
  arguments.outType = out.floats().type;
  arguments.width = static_cast<int32_t>(out.shape.back());

  // The factors of a product have one type.
  Operand outGrad = call.inputs[5];
  if (outGrad.type != q.type) {
    outGrad = call.temporary(q.type, outGrad.shape);
    call.copy(call.inputs[5], outGrad);
  }
  // Several blocks add to the gradient of a key or a value, and do so in f32.
  bool sums = !blocks.isWhole();
  Operand keyGrad = call.outputs[1], valueGrad = call.outputs[2];
  if (sums)
    for (Operand *grad : {&keyGrad, &valueGrad})
      call.clear(*grad = call.temporary(ElementType::F32, grad->shape));

  while (blocks.next()) {
    call.multiply(blocks.queries(q), blocks.keys(k).transposed(),
                  blocks.block(scores, ElementType::F32));
    call.multiply(blocks.queries(outGrad), blocks.keys(v).transposed(),
                  blocks.block(probabilityGrads, ElementType::F32));
    blocks.run("eplSoftmaxGrad", q.type);
    Operand grads = blocks.block(scoreGrads, q.type);
    call.multiply(grads, blocks.keys(k), blocks.queries(call.outputs[0]));
    call.multiply(grads.transposed(), blocks.queries(q), blocks.keys(keyGrad),
                  sums);
    call.multiply(blocks.block(probabilities, q.type).transposed(),
                  blocks.queries(outGrad), blocks.keys(valueGrad), sums);
  }
  if (sums) {
    call.copy(keyGrad, call.outputs[1]);
    call.copy(valueGrad, call.outputs[2]);
  }
}

} // namespace epl::runtime::cuda
