// Attention as batched matmuls and a softmax, a block of queries at a time.
// With grouped keys, a block has one head of each group.

#include "CUDA/Attention.h"
#include "Support/Messages.h"

#include <bit>

namespace epl::runtime::cuda {
namespace {

/// The blocks of scores of one call.
class ScoreBlocks {
public:
  explicit ScoreBlocks(const AttentionCall &a)
      : a(a), height(a.call.attributes.at("rows_at_once")),
        batch(a.k.shape[batchDim]), heads(a.k.shape[headDim]) {}

  /// Room for any block.
  std::byte *allocate(ElementType type) {
    return a.call.temporary(batch * heads * height * padded(a.rule.allKeys) *
                            byteWidth(type));
  }

  /// Moves to the next block, if there is one.
  bool next() {
    arguments.firstRow += arguments.rows;
    if (arguments.firstRow == a.rule.allRows) {
      arguments.firstRow = 0;
      if (++member == a.group)
        return false;
    }
    arguments.rows = std::min(height, a.rule.allRows - arguments.firstRow);
    arguments.rowCount = batch * heads * arguments.rows;
    // At least one key, since the block must write its rows even if all are
    // hidden. Only the GPU knows where a block of a longer sequence begins.
    int32_t begin =
        std::clamp(arguments.firstRow + a.rule.low, 0, a.rule.allKeys - 1);
    int32_t end = std::clamp(arguments.firstRow + arguments.rows + a.rule.high +
                                 a.rule.wholeRows,
                             begin + 1, a.rule.allKeys);
    arguments.firstKey = begin / attention::scorePitch * attention::scorePitch;
    arguments.keys = end - arguments.firstKey;
    arguments.pitch = padded(arguments.keys);
    arguments.team = static_cast<int32_t>(
        std::bit_floor(std::clamp(arguments.keys / 8U, 1U, 32U)));
    return true;
  }

  /// Whether the present block is the only one, and has every key.
  bool isWhole() const {
    return a.group == 1 && arguments.rows == a.rule.allRows &&
           arguments.keys == a.rule.allKeys;
  }

  Operand block(void *data, ElementType type) const {
    return Operand::dense(static_cast<std::byte *>(data), type,
                          {batch, heads, arguments.rows, arguments.pitch})
        .slice(columnDim, 0, arguments.keys);
  }
  /// The block's part of a tensor with a row for each query, or for each key.
  Operand queries(const Operand &operand) const {
    return ofMember(operand).slice(rowDim, arguments.firstRow, arguments.rows);
  }
  Operand keys(const Operand &operand) const {
    return operand.slice(rowDim, arguments.firstKey, arguments.keys);
  }

  void run(const char *kernel) {
    ScoreRule &rule = arguments.rule = a.rule;
    rule.heads = static_cast<int32_t>(heads);
    auto narrow = [&](Rows &rows, size_t input) {
      rows = rowsOf(ofMember(a.call.inputs[input]));
    };
    rule.lse = rowsOf(ofMember(a.lse));
    if (a.options.bias)
      narrow(rule.bias, *a.options.bias);
    if (a.options.randomKey)
      narrow(rule.positions, *a.options.randomKey + 1);
    if (a.options.segments) {
      narrow(rule.querySegments, *a.options.segments);
      narrow(rule.keySegments, *a.options.segments + 1);
    }
    if (a.isGrad) {
      arguments.out = rowsOf(ofMember(a.out));
      arguments.outGrad = rowsOf(ofMember(a.outGrad));
    }
    a.call.steps.push_back(
        a.call.gpu.step(concat(kernel, "_", nameOf(a.q.type)),
                        arguments.rowCount * arguments.team, arguments));
  }

  ScoreArguments arguments{};

private:
  static int32_t padded(int32_t keys) {
    using attention::scorePitch;
    return (keys + scorePitch - 1) / scorePitch * scorePitch;
  }

  /// The present head of each group.
  Operand ofMember(const Operand &operand) const {
    Operand part = operand.slice(headDim, member, heads);
    part.strides[headDim] *= a.group;
    return part;
  }

  const AttentionCall &a;
  int32_t height, member = 0;
  int64_t batch, heads;
};

void addForward(const AttentionCall &a) {
  ScoreBlocks blocks(a);
  std::byte *scores = blocks.allocate(ElementType::F32);
  std::byte *probabilities = blocks.allocate(a.q.type);
  blocks.arguments.scores = reinterpret_cast<float *>(scores);
  blocks.arguments.probabilities = probabilities;
  while (blocks.next()) {
    a.call.multiply(blocks.queries(a.q), blocks.keys(a.k).transposed(),
                    blocks.block(scores, ElementType::F32));
    blocks.run("eplSoftmax");
    a.call.multiply(blocks.block(probabilities, a.q.type), blocks.keys(a.v),
                    blocks.queries(a.out));
  }
}

void addGradient(const AttentionCall &a) {
  Call &call = a.call;
  ScoreBlocks blocks(a);
  std::byte *scores = blocks.allocate(ElementType::F32);
  std::byte *probabilityGrads = blocks.allocate(ElementType::F32);
  ScoreArguments &arguments = blocks.arguments;
  arguments.scores = reinterpret_cast<float *>(scores);
  arguments.probabilityGrads = reinterpret_cast<float *>(probabilityGrads);
  arguments.probabilities = blocks.allocate(a.q.type);
  arguments.scoreGrads = blocks.allocate(a.q.type);
  arguments.width = static_cast<int32_t>(a.out.shape[columnDim]);

  // Several blocks add to the gradient of a key or a value, and do so in f32.
  blocks.next();
  bool sums = !blocks.isWhole();
  Operand keyGrad = a.kGrad, valueGrad = a.vGrad;
  if (sums)
    for (Operand *grad : {&keyGrad, &valueGrad})
      call.clear(*grad = call.temporary(ElementType::F32, grad->shape));

  do {
    call.multiply(blocks.queries(a.q), blocks.keys(a.k).transposed(),
                  blocks.block(scores, ElementType::F32));
    call.multiply(blocks.queries(a.outGrad), blocks.keys(a.v).transposed(),
                  blocks.block(probabilityGrads, ElementType::F32));
    blocks.run("eplSoftmaxGrad");
    Operand grads = blocks.block(arguments.scoreGrads, a.q.type);
    call.multiply(grads, blocks.keys(a.k), blocks.queries(a.qGrad));
    call.multiply(grads.transposed(), blocks.queries(a.q), blocks.keys(keyGrad),
                  sums);
    call.multiply(blocks.block(arguments.probabilities, a.q.type).transposed(),
                  blocks.queries(a.outGrad), blocks.keys(valueGrad), sums);
  } while (blocks.next());
  if (sums) {
    call.copy(keyGrad, a.kGrad);
    call.copy(valueGrad, a.vGrad);
  }
}

} // namespace

void addUnfusedAttention(const AttentionCall &attention) {
  if (attention.isGrad)
    addGradient(attention);
  else
    addForward(attention);
}

} // namespace epl::runtime::cuda
