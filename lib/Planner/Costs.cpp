#include "Costs.h"

#include "epl/Codegen/Codegen.h"

using namespace mlir;

namespace epl {

double peakFlops(const Device &device, Type element) {
  if (element && element.isF16())
    return device.f16Flops;
  return element && element.isBF16() ? device.bf16Flops : device.f32Flops;
}

double Work::secondsOn(const Device &device) const {
  // A GPU's host is taken to stream memory no faster than its link to it.
  if (isOnHost && !device.isCpu())
    return bytes / device.hostBandwidth;
  constexpr double attentionShare = 0.6;
  double rate = peakFlops(device, element) * device.efficiency;
  if (kind == Kind::Convolution && device.convolutionFlops > 0)
    rate = device.convolutionFlops;
  if (kind == Kind::Attention)
    rate = device.attentionFlops > 0 ? device.attentionFlops
                                     : attentionShare * rate;
  double computing = flops / rate + vectorOps / device.vectorOps;
  double moving = bytes / device.memoryBandwidth;
  // A CPU's matmuls copy their operands into blocks before they start on them.
  bool overlaps = !device.isCpu() || flops == 0;
  return device.launchSeconds +
         (overlaps ? std::max(computing, moving) : computing + moving);
}

Work workOf(exec::LaunchOp launch, SymbolTable &kernels) {
  auto cost = kernels.lookup(launch.getKernel())
                  ->getAttrOfType<DenseI64ArrayAttr>(codegen::costAttrName);
  return {.vectorOps = static_cast<double>(cost[0]),
          .bytes = static_cast<double>(cost[1]),
          .isOnHost =
              llvm::any_of(launch.getBuffers().getTypes(), exec::isOnHost)};
}

static MemRefType typeOf(Value view) {
  return cast<MemRefType>(view.getType());
}

static double countOf(Value view) {
  return static_cast<double>(typeOf(view).getNumElements());
}

static double sizeOf(Value view, int64_t dim) {
  return static_cast<double>(
      typeOf(view).getDimSize(dim < 0 ? typeOf(view).getRank() + dim : dim));
}

/// Counts an element once, however often a stride of 0 repeats it.
static double storedBytes(Value view) {
  auto bytes =
      static_cast<double>(nn::elementBytes(typeOf(view).getElementType()));
  for (auto [size, stride] : llvm::zip(
           typeOf(view).getShape(), typeOf(view).getStridesAndOffset().first))
    bytes *= stride == 0 ? 1 : static_cast<double>(size);
  return bytes;
}

Work workOf(exec::CallOp call) {
  StringRef routine = call.getRoutine();
  ValueRange in = call.getInputs(), out = call.getOutputs();
  Work work{.element = typeOf(in[0]).getElementType()};
  for (Value view : call->getOperands())
    work.bytes += storedBytes(view);
  if (routine == "matmul") {
    work.flops = 2 * countOf(out[0]) * sizeOf(in[0], -1);
    if (call.getOptions().contains("adds"))
      work.bytes += storedBytes(out[0]);
  } else if (routine.starts_with("conv")) {
    bool givesFilter = routine == "conv_filter_grad";
    Value filter = givesFilter ? out[0] : in[1];
    Value image = routine == "conv" ? out[0] : in[givesFilter ? 1 : 0];
    work.kind = Work::Kind::Convolution;
    work.flops = 2 * countOf(image) * countOf(filter) / sizeOf(filter, 0);
  } else if (routine.starts_with("attention")) {
    // Blocks on the diagonal are computed whole.
    constexpr double causalShare = 0.6, dropoutOps = 16, backwardShare = 2.5;
    double scores = countOf(in[0]) / sizeOf(in[0], -1) * sizeOf(in[1], 2);
    if (call.getOptions().getAs<BoolAttr>("causal").getValue())
      scores *= causalShare;
    work.kind = Work::Kind::Attention;
    work.flops = 2 * scores * (sizeOf(in[0], -1) + sizeOf(in[2], -1)) *
                 (routine == "attention" ? 1 : backwardShare);
    if (call.getOptions().getAs<FloatAttr>("dropout").getValueAsDouble() > 0)
      work.vectorOps = dropoutOps * scores;
  } else {
    work.vectorOps = work.bytes;
  }
  return work;
}

} // namespace epl
