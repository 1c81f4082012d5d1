// Reads the arguments of attention and divides its work.

#include "Attention.h"

#include "epl/Runtime/AttentionOptions.h"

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
                                           size_t outputs) {
  const std::vector<View> &inputs = call.inputs;
  require(inputs.size() >= 3 && inputs[0].shape.size() == 4 &&
              inputs[2].shape.size() == 4,
          "q, k and v must have four dimensions");
  batchSize = inputs[0].shape[0];
  heads = inputs[0].shape[1];
  require(heads % inputs[2].shape[1] == 0,
          "the heads of k and v must divide those of q");
  group = heads / inputs[2].shape[1];
  headCount = batchSize * heads;
  queryCount = inputs[0].shape[2];
  keyWidth = inputs[0].shape[3];
  keyCount = commonRule.keyCount = inputs[2].shape[2];
  valueWidth = inputs[2].shape[3];

  AttentionOptions options(call.attributes, fixedInputs, queryCount, keyCount);
  call.requireCounts(options.inputCount, outputs);
  commonRule.scale = options.scale;
  commonRule.dropout = options.dropout;
  commonRule.low = options.low;
  commonRule.high = options.high;
  q = HeadTensor(inputs[0], perHead({queryCount, keyWidth}));
  k = HeadTensor(inputs[1], perKeyHead(keyWidth));
  v = HeadTensor(inputs[2], perKeyHead(valueWidth));
  if (options.bias) {
    bias.emplace(inputs[*options.bias], perHead({queryCount, keyCount}));
    commonRule.biasStride = bias->stride();
  }
  if (options.randomKey) {
    randomKey = inputs[*options.randomKey];
    positions = inputs[*options.randomKey + 1];
    require(positions.shape == (options.hasBlocks ? perHead({2}) : perHead({})),
            "positions must be [B, H], or [B, H, 2] for blocks");
    allQueries = options.allQueries;
  }
  if (options.segments) {
    auto segmentsOf = [&](const View &view, int64_t count) {
      HeadTensor segments(view, perHead({count}));
      require(view.type == ElementType::I64 &&
                  (count == 1 || segments.stride() == 1),
              "segments must be i64, with a unit stride");
      return segments;
    };
    querySegments = segmentsOf(inputs[*options.segments], queryCount);
    keySegments = segmentsOf(inputs[*options.segments + 1], keyCount);
  }
  blockList = workspace.add<ScoreBlock>(divideUp(queryCount, maxBlockRows));
}

int64_t AttentionLibraryCall::partsFor(int64_t heads) const {
  return std::clamp<int64_t>(threads / heads, 1,
                             divideUp(queryCount, maxBlockRows));
}

std::vector<int64_t>
AttentionLibraryCall::perHead(std::initializer_list<int64_t> sizes) const {
  std::vector<int64_t> shape = {batchSize, heads};
  shape.insert(shape.end(), sizes);
  return shape;
}

AttentionLibraryCall::Task AttentionLibraryCall::plan(std::byte *arena,
                                                      std::byte *local,
                                                      int64_t head,
                                                      int64_t part) const {
  ScoreRule rule = commonRule;
  if (bias)
    rule.bias = bias->row(arena, head, 0);
  if (keySegments) {
    rule.querySegments = querySegments->row<int64_t>(arena, head, 0);
    rule.keySegments = keySegments->row<int64_t>(arena, head, 0);
  }
  if (!positions.shape.empty()) {
    rule.randomKey = *at<uint64_t>(arena, randomKey.offset);
    int64_t place = head / heads * positions.strides[0] +
                    head % heads * positions.strides[1];
    const int64_t *numbers = at<int64_t>(arena, positions.offset) + place;
    int64_t first =
        positions.shape.size() > 2 ? numbers[positions.strides[2]] : 0;
    rule.firstPosition =
        (static_cast<uint64_t>(numbers[0]) * allQueries + first) * keyCount;
    rule.low += first;
    rule.high += first;
  }

  // Parts take blocks in turn, which balances them under a causal mask.
  auto *blocks = at<ScoreBlock>(local, blockList);
  size_t count = 0;
  Range keys{keyCount, 0};
  for (int64_t first = part * maxBlockRows; first < queryCount;
       first += parts * maxBlockRows) {
    ScoreBlock block = findScoreBlock(
        rule, {first, std::min(first + maxBlockRows, queryCount)});
    blocks[count++] = block;
    if (!block.keys.empty())
      keys = {std::min(keys.begin, block.keys.begin),
              std::max(keys.end, block.keys.end)};
  }
  return {
      head, head / group, rule, {blocks, count}, keys.empty() ? Range{} : keys};
}

} // namespace epl::runtime::cpu
