// Chooses how a GPU runs each attention, and sizes its workspace.
// docs/attention.md gives the rules and the measurements behind them.

#include "../../Tensor/Patterns.h"
#include "epl/Codegen/Passes.h"
#include "epl/Dialect/NN/AttentionBand.h"
#include "epl/Support/AttentionTiles.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_SELECTATTENTION
#include "epl/Codegen/Passes.h.inc"

namespace {

#ifdef EPL_HAS_CUDNN_FRONTEND
constexpr bool hasCudnnFrontend = true;
#else
constexpr bool hasCudnnFrontend = false;
#endif

struct Problem {
  template <typename Op>
  explicit Problem(Op op)
      : batch(nn::shapeOf(op.getQuery())[0]),
        heads(nn::shapeOf(op.getQuery())[1]),
        group(heads / nn::shapeOf(op.getKey())[1]),
        queries(nn::shapeOf(op.getQuery())[2]),
        keys(nn::shapeOf(op.getKey())[2]),
        keyWidth(nn::shapeOf(op.getKey())[3]),
        valueWidth(nn::shapeOf(op.getValue())[3]),
        elementBytes(nn::elementBytes(nn::elementTypeOf(op.getQuery()))),
        isGrad(isa<nn::AttentionGradOp>(op.getOperation())) {
    isLowPrecision = llvm::all_of(op->getResults(), [](Value result) {
      return nn::isLowPrecision(result) || nn::rankOf(result) < 4;
    });
    nn::Band band = nn::bandOf(op), whole = nn::Band::whole(queries, keys);
    bool isCausal = band == nn::Band{whole.low, 0} && queries == keys;
    isPlain = (band == whole || isCausal) && !op.getBias() &&
              !op->hasAttr(nn::allQueriesAttrName) && !op.getKeySegments() &&
              op.getScale().convertToDouble() > 0 &&
              (!op.getDropout() || op.getDropout()->isZero());
  }

  int64_t batch, heads, group, queries, keys, keyWidth, valueWidth,
      elementBytes;
  bool isGrad, isLowPrecision;
  /// It has no dropout, and no mask or a square causal one.
  bool isPlain;
};

struct Choice {
  StringRef algorithm;
  int64_t workspaceBytes = 0;
  /// The option that says how much is done at a time, if there is one.
  StringRef partName = "";
  int64_t part = 0;
};

int64_t roundUp(int64_t value, int64_t multiple) {
  return llvm::divideCeilSigned(value, multiple) * multiple;
}

/// The runtime starts each piece of a workspace on 256 bytes.
int64_t piece(int64_t bytes) { return roundUp(bytes, 256); }

/// For what cuDNN needs whatever the sizes.
constexpr int64_t cudnnBaseBytes = 1 << 20;

/// cuDNN's deterministic gradient stores the scores' gradient, in tiles of 128
/// by 128. Taking some of the heads at a time bounds that.
std::optional<Choice> divideCudnnGrad(const Problem &p) {
  constexpr int64_t tile = 128, maxBytes = int64_t{1} << 30;
  // A part with fewer tiles than this leaves multiprocessors idle.
  constexpr int64_t minTiles = 128;
  constexpr int64_t maxScoresPerQueryElement = 16;
  int64_t queries = roundUp(p.queries, tile), keys = roundUp(p.keys, tile);
  int64_t allHeads = p.batch * p.heads;
  // Beside the scores: each query's sum and an f32 gradient, and each key's and
  // value's gradient before the sum over its group.
  int64_t perHead = queries * (2 * keys + 4 + 4 * p.keyWidth) +
                    (p.group > 1 ? 2 * keys * (p.keyWidth + p.valueWidth) : 0);
  int64_t maxHeads =
      std::min((maxBytes - cudnnBaseBytes) / perHead,
               maxScoresPerQueryElement * allHeads * p.keyWidth / keys);

  // Whole examples, in parts as equal as can be, or else a divisor of one's.
  SmallVector<int64_t> candidates;
  for (int64_t parts = 1; parts <= p.batch; ++parts)
    candidates.push_back(llvm::divideCeilSigned(p.batch, parts) * p.heads);
  for (int64_t heads = p.heads - p.group; heads > 0; heads -= p.group)
    if (p.heads % heads == 0)
      candidates.push_back(heads);
  for (int64_t heads : candidates) {
    // The lse of each part must start on 16 bytes.
    bool divides =
        heads * p.queries % 4 == 0 && heads * keys / tile >= minTiles;
    if (heads <= maxHeads && (heads == allHeads || divides))
      return Choice{"cudnn", piece(cudnnBaseBytes + heads * perHead),
                    "heads_at_once", heads};
  }
  return std::nullopt;
}

std::optional<Choice> chooseCudnn(const Problem &p, ArrayRef<int64_t> archs) {
  // Only Hopper's kernels take the gradient of wider heads.
  bool suits = p.keyWidth <= 128 ||
               (p.keyWidth == 256 && archs.front() >= 90 && archs.back() < 100);
  if (!p.isPlain || !suits || p.keyWidth != p.valueWidth || p.queries == 1 ||
      p.keys == 1)
    return std::nullopt;
  if (p.isGrad)
    return divideCudnnGrad(p);
  return Choice{"cudnn", cudnnBaseBytes, "heads_at_once", p.batch * p.heads};
}

Choice chooseFused(const Problem &p) {
  int64_t summaries =
      p.batch * p.heads * roundUp(p.queries, attention::fusedRows);
  return {"fused", p.isGrad ? piece(summaries * attention::summaryBytes) : 0};
}

/// Matmuls need tall blocks of scores. Low ones skip more of what is hidden,
/// and keep memory linear in the length.
Choice chooseUnfused(const Problem &p) {
  constexpr int64_t minRows = 16, maxRows = 256, maxScores = 32 << 20;
  int64_t keyHeads = p.batch * p.heads / p.group;
  int64_t perRow = keyHeads * roundUp(p.keys, attention::scorePitch);
  // Where few queries meet many keys, the scores must not dwarf the rest.
  constexpr int64_t scoresPerQueryElement = 8;
  int64_t scores = std::clamp(scoresPerQueryElement * p.batch * p.heads *
                                  p.queries * p.keyWidth,
                              maxScores / 64, maxScores);
  int64_t rows = std::min(
      std::clamp(scores / perRow / minRows * minRows, minRows, maxRows),
      p.queries);
  int64_t bytes =
      piece(perRow * rows * 4) + piece(perRow * rows * p.elementBytes);
  // The gradient has the scores' gradients too, and f32 sums for dk and dv.
  if (p.isGrad)
    bytes = 2 * bytes + piece(keyHeads * p.keys * p.keyWidth * 4) +
            piece(keyHeads * p.keys * p.valueWidth * 4);
  return {"unfused", bytes, "rows_at_once", rows};
}

Choice choose(const Problem &p, ArrayRef<int64_t> archs, bool allowsCudnn) {
  if (!p.isLowPrecision || archs.front() < 80 || p.keyWidth % 8 != 0 ||
      p.valueWidth % 8 != 0 ||
      attention::fusedWidth(p.keyWidth, p.valueWidth) == 0)
    return chooseUnfused(p);
  std::optional<Choice> cudnn =
      allowsCudnn ? chooseCudnn(p, archs) : std::nullopt;
  return cudnn.value_or(chooseFused(p));
}

struct SelectAttention : impl::SelectAttentionBase<SelectAttention> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    Config config;
    for (ModelOp model : module.getOps<ModelOp>())
      if (failed(readConfig(model, config)))
        return signalPassFailure();
    bool allowsCudnn = hasCudnnFrontend && config.getFlag("attention.cudnn");
    SmallVector<int64_t> archs{80, 90};
    if (auto listed = module->getAttrOfType<DenseI64ArrayAttr>("exec.archs");
        listed && !listed.empty())
      archs = llvm::to_vector(listed.asArrayRef());

    auto select = [&](auto op) {
      Choice choice = choose(Problem(op), archs, allowsCudnn);
      Builder b(op);
      NamedAttrList options;
      options.set("algorithm", b.getStringAttr(choice.algorithm));
      options.set("workspace_bytes",
                  b.getI64IntegerAttr(choice.workspaceBytes));
      if (!choice.partName.empty())
        options.set(choice.partName, b.getI64IntegerAttr(choice.part));
      op->setDiscardableAttr(codegen::attentionOptionsAttrName,
                             options.getDictionary(b.getContext()));
    };
    module.walk([&](nn::AttentionOp op) { select(op); });
    module.walk([&](nn::AttentionGradOp op) { select(op); });
  }
};

} // namespace
} // namespace epl
