// Reads the arguments of attention and divides its work.

#include "Attention.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace epl::runtime::cpu {

HeadTensor::HeadTensor(const View &view, const std::vector<int64_t> &shape) {
  require(view.shape == shape, "the shapes do not agree");
  require(shape.size() == 3 || shape[3] == 1 || view.strides[3] == 1,
          "the last dimension needs a unit stride");
  offset = view.offset;
  heads = shape[1];
  batchStride = view.strides[0];
  headStride = view.strides[1];
  rowStride = view.strides[2];
}

AttentionLibraryCall::AttentionLibraryCall(const Call &call, size_t fixedInputs,
                                           size_t outputs)
    : hasBias(call.attributes.at("has_bias").get<bool>()) {
  commonRule.scale = call.attributes.at("scale").get<float>();
  commonRule.causal = call.attributes.at("causal").get<bool>();
  commonRule.dropout = call.attributes.at("dropout").get<float>();
  bool hasDropout = commonRule.dropout > 0;
  call.requireCounts(fixedInputs + (hasBias ? 1 : 0) + (hasDropout ? 2 : 0),
                     outputs);

  const std::vector<View> &inputs = call.inputs;
  require(inputs[0].shape.size() == 4 && inputs[2].shape.size() == 4,
          "q, k and v must have four dimensions");
  batchSize = inputs[0].shape[0];
  heads = inputs[0].shape[1];
  headCount = batchSize * heads;
  queryCount = inputs[0].shape[2];
  keyWidth = inputs[0].shape[3];
  keyCount = commonRule.keyCount = inputs[2].shape[2];
  valueWidth = inputs[2].shape[3];
  q = HeadTensor(inputs[0], perHead({queryCount, keyWidth}));
  k = HeadTensor(inputs[1], perHead({keyCount, keyWidth}));
  v = HeadTensor(inputs[2], perHead({keyCount, valueWidth}));
  if (hasBias) {
    bias = HeadTensor(inputs[fixedInputs], perHead({queryCount, keyCount}));
    commonRule.biasStride = bias.stride();
  }
  if (hasDropout) {
    randomKey = inputs.end()[-2];
    positions = inputs.back();
    require(positions.shape == perHead({}), "positions must be [B, H]");
  }

  int64_t blockCount = divideUp(queryCount, maxBlockRows);
  parts = std::clamp<int64_t>(threads / headCount, 1, blockCount);
  blockList = workspace.add<ScoreBlock>(blockCount);
}

std::vector<int64_t>
AttentionLibraryCall::perHead(std::initializer_list<int64_t> sizes) const {
  std::vector<int64_t> shape = {batchSize, heads};
  shape.insert(shape.end(), sizes);
  return shape;
}

AttentionLibraryCall::Task AttentionLibraryCall::plan(std::byte *arena,
                                                      std::byte *local,
                                                      int64_t index) const {
  int64_t head = index / parts;
  ScoreRule rule = commonRule;
  if (hasBias)
    rule.bias = bias.row(arena, head, 0);
  if (rule.dropout > 0) {
    rule.randomKey = *at<uint64_t>(arena, randomKey.offset);
    int64_t place = head / heads * positions.strides[0] +
                    head % heads * positions.strides[1];
    rule.firstPosition =
        at<uint64_t>(arena, positions.offset)[place] * queryCount * keyCount;
  }

  // Parts take blocks in turn, which balances them under a causal mask.
  auto *blocks = at<ScoreBlock>(local, blockList);
  size_t count = 0;
  Range keys{keyCount, 0};
  for (int64_t first = index % parts * maxBlockRows; first < queryCount;
       first += parts * maxBlockRows) {
    ScoreBlock block = findScoreBlock(
        rule, {first, std::min(first + maxBlockRows, queryCount)});
    blocks[count++] = block;
    if (!block.keys.empty())
      keys = {std::min(keys.begin, block.keys.begin),
              std::max(keys.end, block.keys.end)};
  }
  return {head, rule, {blocks, count}, keys.empty() ? Range{} : keys};
}

} // namespace epl::runtime::cpu
