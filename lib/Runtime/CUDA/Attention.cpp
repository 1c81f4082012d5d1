// Reads a call of attention, and launches the fused kernels if it asks for
// them.

#include "CUDA/Attention.h"

#include "Support/Messages.h"

#include <cmath>

namespace epl::runtime::cuda {

Rows rowsOf(const Operand &operand) {
  if (operand.strides.empty())
    return {};
  return {operand.data, operand.strides[batchDim], operand.strides[headDim],
          operand.strides.size() > rowDim ? operand.strides[rowDim] : 0};
}

AttentionCall::AttentionCall(Call &call, bool isGrad)
    : call(call), isGrad(isGrad), q(call.inputs.at(0)), k(call.inputs.at(1)),
      v(call.inputs.at(2)),
      out(isGrad ? call.inputs.at(3) : call.outputs.at(0)),
      lse(isGrad ? call.inputs.at(4) : call.outputs.at(1)),
      options(call.attributes, isGrad ? 6 : 3, q.shape[rowDim],
              k.shape[rowDim]),
      group(static_cast<int32_t>(q.shape[headDim] / k.shape[headDim])) {
  if (isGrad) {
    outGrad = call.inputs.at(5);
    qGrad = call.outputs.at(0);
    kGrad = call.outputs.at(1);
    vGrad = call.outputs.at(2);
  }
  rule.heads = static_cast<int32_t>(q.shape[headDim]);
  rule.allRows = static_cast<int32_t>(q.shape[rowDim]);
  rule.allKeys = static_cast<int32_t>(k.shape[rowDim]);
  rule.low = static_cast<int32_t>(options.low);
  rule.high = static_cast<int32_t>(options.high);
  rule.wholeRows =
      options.hasBlocks ? static_cast<int32_t>(options.allQueries) : 0;
  rule.scale = options.scale;
  rule.lse = rowsOf(lse);
  if (options.bias)
    rule.bias = rowsOf(call.inputs.at(*options.bias));
  if (options.randomKey) {
    rule.dropBelow = static_cast<uint32_t>(std::ceil(options.dropout * 0x1p24));
    rule.keptGain = 1 / (1 - options.dropout);
    rule.key =
        reinterpret_cast<uint64_t *>(call.inputs.at(*options.randomKey).data);
    rule.positions = rowsOf(call.inputs.at(*options.randomKey + 1));
  }
  if (options.segments) {
    rule.querySegments = rowsOf(call.inputs.at(*options.segments));
    rule.keySegments = rowsOf(call.inputs.at(*options.segments + 1));
  }
}

/// Over the batch and its heads, with each head's rows filled up to whole
/// blocks.
static int64_t fusedRowsOf(const Operand &owned) {
  return owned.shape[batchDim] * owned.shape[headDim] *
         ((owned.shape[rowDim] + fusedRows - 1) / fusedRows * fusedRows);
}

static void addFusedAttention(const AttentionCall &a) {
  FusedArguments arguments{a.rule,
                           a.group,
                           static_cast<int32_t>(a.k.shape[columnDim]),
                           static_cast<int32_t>(a.v.shape[columnDim]),
                           rowsOf(a.q),
                           rowsOf(a.k),
                           rowsOf(a.v),
                           rowsOf(a.out),
                           rowsOf(a.outGrad),
                           rowsOf(a.qGrad),
                           rowsOf(a.kGrad),
                           rowsOf(a.vGrad)};
  int width = attention::fusedWidth(arguments.keyWidth, arguments.valueWidth);
  auto launch = [&](const char *name, FusedKernel kernel,
                    const Operand &owned) {
    int64_t blocks =
        fusedRowsOf(owned) / fusedRows * columnParts(kernel, width);
    a.call.steps.push_back(
        a.call.gpu.step(concat(name, "_", nameOf(owned.type), "x", width),
                        blocks * blockThreads, arguments));
  };
  if (!a.isGrad)
    return launch("eplAttend", FusedKernel::Attend, a.q);
  arguments.summaries = reinterpret_cast<RowSummary *>(
      a.call.temporary(fusedRowsOf(a.q) * sizeof(RowSummary)));
  launch("eplQueryGrad", FusedKernel::QueryGrad, a.q);
  launch("eplKeyGrad", FusedKernel::KeyGrad, a.k);
}

static void add(const AttentionCall &attention) {
  std::string algorithm = attention.call.attributes.at("algorithm");
  if (algorithm == "cudnn")
    addCudnnAttention(attention);
  else if (algorithm == "fused")
    addFusedAttention(attention);
  else if (algorithm == "unfused")
    addUnfusedAttention(attention);
  else
    fail("attention has no algorithm ", quote(algorithm));
}

void addAttention(Call &call) { add({call, /*isGrad=*/false}); }
void addAttentionGrad(Call &call) { add({call, /*isGrad=*/true}); }

} // namespace epl::runtime::cuda
