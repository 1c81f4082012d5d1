// The gradient of attention. It recomputes the probabilities block by block.

#include "Attention.h"
#include "BlockGemm.h"

#include <algorithm>
#include <functional>

namespace epl::runtime::cpu {
namespace {

class AttentionGrad final : public AttentionLibraryCall {
public:
  explicit AttentionGrad(const Call &call)
      : AttentionLibraryCall(call, 6, 3),
        lse(call.inputs[4], perHead({queryCount})),
        outGrad(call.inputs[5], perHead({queryCount, valueWidth})),
        dq(call.outputs[0], perHead({queryCount, keyWidth})),
        dk(call.outputs[1], perKeyHead(keyWidth)),
        dv(call.outputs[2], perKeyHead(valueWidth)) {
    parts = partsFor(keyHeadCount);
  }

  void run(std::byte *arena, std::byte *scratch) override {
    parallelFor(threads, keyHeadCount * parts, [&](int64_t index, int thread) {
      // The parts of a head keep their workspaces until they are summed.
      std::byte *local =
          scratch + (parts == 1 ? thread : index) * workspace.bytes();
      std::fill_n(at(local, sumsAt), sumCount, 0.0F);
      for (int64_t member = 0; member < group; ++member)
        differentiate(
            arena, local,
            plan(arena, local, index / parts * group + member, index % parts));
      if (parts == 1)
        storeSums(arena, local, index);
    });
    if (parts > 1)
      parallelFor(threads, keyHeadCount, [&](int64_t head, int) {
        std::byte *first = scratch + head * parts * workspace.bytes();
        float *sums = at(first, sumsAt);
        for (int64_t part = 1; part < parts; ++part)
          std::transform(sums, sums + sumCount,
                         at(first + part * workspace.bytes(), sumsAt), sums,
                         std::plus());
        storeSums(arena, first, head);
      });
  }

private:
  Panels keySums(std::byte *local) const {
    return Panels::packed(at(local, sumsAt), keyCount);
  }

  Panels valueSums(std::byte *local) const {
    return keySums(local).from(0, paddedKeyWidth);
  }

  void storeSums(std::byte *arena, std::byte *local, int64_t head) const {
    unpack(keySums(local), keyCount, keyWidth, dk.row(arena, head, 0),
           dk.stride());
    unpack(valueSums(local), keyCount, valueWidth, dv.row(arena, head, 0),
           dv.stride());
  }

  void differentiate(std::byte *arena, std::byte *local,
                     const Task &task) const {
    int64_t firstKey = task.keys.begin;
    const float *keyRows = k.row(arena, task.keyHead, firstKey);
    auto keys = Panels::packed(at(local, keysAt), keyCount);
    auto keysTransposed = Panels::packed(at(local, keysTransposedAt), keyWidth);
    auto valuesTransposed = Panels::packed(at(local, valuesAt), valueWidth);
    pack(keyRows, k.stride(), task.keys.size(), keyWidth,
         keys.from(firstKey, 0));
    packTransposed(keyRows, k.stride(), task.keys.size(), keyWidth,
                   keysTransposed.from(0, firstKey));
    packTransposed(v.row(arena, task.keyHead, firstKey), v.stride(),
                   task.keys.size(), valueWidth,
                   valuesTransposed.from(0, firstKey));

    float *scores = at(local, scoresAt);
    float *gradients = at(local, gradientsAt);
    auto queries = Panels::rowMajor(at(local, queriesAt), paddedKeyWidth);
    auto incoming = Panels::rowMajor(at(local, incomingAt), paddedValueWidth);
    for (const ScoreBlock &block : task.blocks) {
      int64_t firstQuery = block.queries.begin;
      int64_t rows = block.queries.size();
      int64_t width = block.width();
      auto [key, keyEnd] = block.keys;
      pack(q.row(arena, task.head, firstQuery), q.stride(), rows, keyWidth,
           queries);
      pack(outGrad.row(arena, task.head, firstQuery), outGrad.stride(), rows,
           valueWidth, incoming);

      multiplyBlocks({rows, width, keyWidth},
                     RowMajorBlock{queries.data, paddedKeyWidth},
                     keysTransposed.from(0, key),
                     Panels::rowMajor(scores, width), Update::Assign);
      multiplyBlocks({rows, width, valueWidth},
                     RowMajorBlock{incoming.data, paddedValueWidth},
                     valuesTransposed.from(0, key),
                     Panels::rowMajor(gradients, width), Update::Assign);
      applySoftmaxGrad(task.rule, block, scores, gradients,
                       lse.row(arena, task.head, 0), lse.stride());

      multiplyBlocks({keyEnd - key, paddedValueWidth, rows},
                     ColumnMajorBlock{scores, width}, incoming,
                     valueSums(local).from(key, 0), Update::Add);
      multiplyBlocks({keyEnd - key, paddedKeyWidth, rows},
                     ColumnMajorBlock{gradients, width}, queries,
                     keySums(local).from(key, 0), Update::Add);
      // The queries have been used, and their gradient takes their place.
      multiplyBlocks({rows, paddedKeyWidth, keyEnd - key},
                     RowMajorBlock{gradients, width}, keys.from(key, 0),
                     queries, Update::Assign);
      unpack(queries, rows, keyWidth, dq.row(arena, task.head, firstQuery),
             dq.stride());
    }
  }

  HeadTensor lse, outGrad, dq, dk, dv;
  int64_t keyHeadCount = headCount / group;
  int64_t paddedKeyCount = roundUp(keyCount, panelWidth);
  int64_t paddedKeyWidth = roundUp(keyWidth, panelWidth);
  int64_t paddedValueWidth = roundUp(valueWidth, panelWidth);
  int64_t sumCount = keyCount * (paddedKeyWidth + paddedValueWidth);

  int64_t keysAt = workspace.add(keyCount * paddedKeyWidth);
  int64_t keysTransposedAt = workspace.add(keyWidth * paddedKeyCount);
  int64_t valuesAt = workspace.add(valueWidth * paddedKeyCount);
  int64_t sumsAt = workspace.add(sumCount);
  int64_t scoresAt = workspace.add((maxBlockRows + 1) * paddedKeyCount);
  int64_t gradientsAt = workspace.add(maxBlockRows * paddedKeyCount);
  int64_t queriesAt = workspace.add(maxBlockRows * paddedKeyWidth);
  int64_t incomingAt = workspace.add(maxBlockRows * paddedValueWidth);
};

} // namespace

std::unique_ptr<LibraryCall> prepareAttentionGrad(const Call &call) {
  return std::make_unique<AttentionGrad>(call);
}

} // namespace epl::runtime::cpu
