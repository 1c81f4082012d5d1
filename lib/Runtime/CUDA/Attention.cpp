// Attention: by the fused kernels where they fit, and otherwise as batched
// matmuls and a softmax, a block of queries at a time.

#include "CUDA/LibraryCalls.h"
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

/// The optional inputs start at `extras`.
ScoreRule ruleOf(const Call &call, size_t extras, const Operand &lse) {
  ScoreRule rule{static_cast<int32_t>(lse.shape[1]),
                 static_cast<int32_t>(lse.shape[rowDim]),
                 static_cast<int32_t>(call.inputs[1].shape[rowDim])};
  rule.lse = rowsOf(lse);
  rule.scale = call.attributes.at("scale");
  rule.causal = call.attributes.at("causal");
  rule.dropout = call.attributes.at("dropout");
  if (call.attributes.at("has_bias"))
    rule.bias = rowsOf(call.inputs.at(extras++));
  if (rule.dropout > 0) {
    rule.key = reinterpret_cast<uint64_t *>(call.inputs.at(extras).data);
    rule.positions = rowsOf(call.inputs.at(extras + 1));
  }
  return rule;
}

/// Whether the fused kernels exist for these operands, and can move their rows
/// 16 bytes at a time.
bool fuses(const Call &call, const std::vector<Operand> &operands) {
  const Operand &q = operands.front();
  int64_t width = q.shape.back();
  auto suits = [&](const Operand &each) {
    bool isAligned = asDevicePointer(each.data) % 16 == 0;
    for (size_t dim = 0; dim <= rowDim; ++dim)
      isAligned &= each.shape[dim] == 1 || each.strides[dim] % 8 == 0;
    return isAligned && each.type == q.type && each.shape.back() == width;
  };
  return call.handles.hasFusedAttention && q.type != ElementType::F32 &&
         (width == 64 || width == 128) && std::ranges::all_of(operands, suits);
}

/// Over the batch and its heads, with each head's rows filled up to whole
/// blocks.
int64_t fusedRowsOf(const Operand &owned) {
  return owned.shape[0] * owned.shape[1] *
         ((owned.shape[rowDim] + fusedRows - 1) / fusedRows * fusedRows);
}

void addFused(Call &call, const char *kernel, const Operand &owned,
              const FusedArguments &arguments) {
  call.steps.push_back(call.gpu.step(
      concat(kernel, "_", nameOf(owned.type), "x", owned.shape.back()),
      fusedRowsOf(owned) / fusedRows * blockThreads, arguments));
}

/// The blocks of scores of one call.
class ScoreBlocks {
public:
  ScoreBlocks(Call &call, const ScoreRule &rule)
      : arguments{rule}, call(call),
        batchAndHeads{call.inputs[0].shape[0], rule.heads} {
    // Matmuls need tall blocks. Low ones skip more of what `causal` hides, and
    // keep memory linear in the sequence's length.
    constexpr int64_t minRows = 16, maxRows = 256, maxScores = 32 << 20;
    int64_t perRow =
        elementCount(batchAndHeads) * padded(arguments.rule.allKeys);
    height = std::min<int64_t>(
        std::clamp(maxScores / perRow / minRows * minRows, minRows, maxRows),
        arguments.rule.allRows);
    capacity = perRow * height;
  }

  bool isWhole() const {
    return height == arguments.rule.allRows &&
           (!arguments.rule.causal ||
            arguments.rule.allRows >= arguments.rule.allKeys);
  }

  /// Room for any block.
  std::byte *allocate(ElementType type) {
    return call.temporary(capacity * byteWidth(type));
  }

  /// Moves to the next block, if there is one.
  bool next() {
    arguments.firstRow += arguments.rows;
    arguments.rows = static_cast<int32_t>(
        std::min<int64_t>(height, arguments.rule.allRows - arguments.firstRow));
    arguments.rowCount = elementCount(batchAndHeads) * arguments.rows;
    arguments.keys = arguments.rule.allKeys;
    if (arguments.rule.causal)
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

  ScoreArguments arguments;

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
  const Operand &out = call.outputs[0];
  ScoreRule rule = ruleOf(call, /*extras=*/3, call.outputs[1]);
  if (fuses(call, {q, k, v, out}))
    return addFused(call, "eplAttend", q,
                    {rule, rowsOf(q), rowsOf(k), rowsOf(v), rowsOf(out)});

  ScoreBlocks blocks(call, rule);
  std::byte *scores = blocks.allocate(ElementType::F32);
  std::byte *probabilities = blocks.allocate(q.type);
  blocks.arguments.scores = reinterpret_cast<float *>(scores);
  blocks.arguments.probabilities = probabilities;
  while (blocks.next()) {
    call.multiply(blocks.queries(q), blocks.keys(k).transposed(),
                  blocks.block(scores, ElementType::F32));
    blocks.run("eplSoftmax", q.type);
    call.multiply(blocks.block(probabilities, q.type), blocks.keys(v),
                  blocks.queries(out));
  }
}

void addAttentionGrad(Call &call) {
  const Operand &q = call.inputs[0], &k = call.inputs[1], &v = call.inputs[2];
  const Operand &out = call.inputs[3], &outGrad = call.inputs[5];
  const std::vector<Operand> &results = call.outputs;
  ScoreRule rule = ruleOf(call, /*extras=*/6, call.inputs[4]);
  if (fuses(call,
            {q, k, v, out, outGrad, results[0], results[1], results[2]})) {
    FusedArguments arguments{rule,
                             rowsOf(q),
                             rowsOf(k),
                             rowsOf(v),
                             rowsOf(out),
                             rowsOf(outGrad),
                             rowsOf(results[0]),
                             rowsOf(results[1]),
                             rowsOf(results[2])};
    arguments.summaries = reinterpret_cast<RowSummary *>(
        call.temporary(fusedRowsOf(q) * sizeof(RowSummary)));
    addFused(call, "eplQueryGrad", q, arguments);
    return addFused(call, "eplKeyGrad", k, arguments);
  }

  ScoreBlocks blocks(call, rule);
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
  arguments.outGrad = rowsOf(outGrad);
  arguments.width = static_cast<int32_t>(out.shape.back());

  // Several blocks add to the gradient of a key or a value, and do so in f32.
  bool sums = !blocks.isWhole();
  Operand keyGrad = results[1], valueGrad = results[2];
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
    call.multiply(grads, blocks.keys(k), blocks.queries(results[0]));
    call.multiply(grads.transposed(), blocks.queries(q), blocks.keys(keyGrad),
                  sums);
    call.multiply(blocks.block(probabilities, q.type).transposed(),
                  blocks.queries(outGrad), blocks.keys(valueGrad), sums);
  }
  if (sums) {
    call.copy(keyGrad, results[1]);
    call.copy(valueGrad, results[2]);
  }
}

} // namespace epl::runtime::cuda
