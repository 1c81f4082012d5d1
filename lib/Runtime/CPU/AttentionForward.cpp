// The forward pass of attention.

#include "Attention.h"
#include "BlockGemm.h"

namespace epl::runtime::cpu {
namespace {

class AttentionForward final : public AttentionLibraryCall {
public:
  explicit AttentionForward(const Call &call)
      : AttentionLibraryCall(call, 3, 2),
        out(call.outputs[0], perHead({queryCount, valueWidth})),
        lse(call.outputs[1], perHead({queryCount})),
        paddedValueWidth(roundUp(valueWidth, panelWidth)),
        keysAt(workspace.add(keyWidth * roundUp(keyCount, panelWidth))),
        valuesAt(workspace.add(keyCount * paddedValueWidth)),
        scoresAt(workspace.add(maxBlockRows * roundUp(keyCount, panelWidth))),
        resultAt(workspace.add(maxBlockRows * paddedValueWidth)) {
    parts = partsFor(headCount);
  }

  void run(std::byte *arena, std::byte *scratch) override {
    parallelFor(threads, headCount * parts, [&](int64_t index, int thread) {
      std::byte *local = scratch + thread * workspace.bytes();
      attend(arena, local, plan(arena, local, index / parts, index % parts));
    });
  }

private:
  void attend(std::byte *arena, std::byte *local, const Task &task) const {
    int64_t firstKey = task.keys.begin;
    auto keysTransposed = Panels::packed(at(local, keysAt), keyWidth);
    auto values = Panels::packed(at(local, valuesAt), keyCount);
    packTransposed(k.row(arena, task.keyHead, firstKey), k.stride(),
                   task.keys.size(), keyWidth,
                   keysTransposed.from(0, firstKey));
    pack(v.row(arena, task.keyHead, firstKey), v.stride(), task.keys.size(),
         valueWidth, values.from(firstKey, 0));

    float *scores = at(local, scoresAt);
    auto result = Panels::packed(at(local, resultAt), maxBlockRows);
    for (const ScoreBlock &block : task.blocks) {
      int64_t rows = block.queries.size();
      int64_t width = block.width();
      multiplyBlocks({rows, width, keyWidth},
                     RowMajorBlock{q.row(arena, task.head, block.queries.begin),
                                   q.stride()},
                     keysTransposed.from(0, block.keys.begin),
                     Panels::rowMajor(scores, width), Update::Assign);
      applySoftmax(task.rule, block, scores, lse.row(arena, task.head, 0),
                   lse.stride());
      multiplyBlocks({rows, paddedValueWidth, block.keys.size()},
                     RowMajorBlock{scores, width},
                     values.from(block.keys.begin, 0), result, Update::Assign);
      unpack(result, rows, valueWidth,
             out.row(arena, task.head, block.queries.begin), out.stride());
    }
  }

  HeadTensor out, lse;
  int64_t paddedValueWidth;
  int64_t keysAt, valuesAt, scoresAt, resultAt;
};

} // namespace

std::unique_ptr<LibraryCall> prepareAttention(const Call &call) {
  return std::make_unique<AttentionForward>(call);
}

} // namespace epl::runtime::cpu
