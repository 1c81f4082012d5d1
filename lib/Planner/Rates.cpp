// How long a device takes for a piece of work.

#include "Costs.h"

using namespace mlir;

namespace epl {

double peakFlops(const Device &device, Type element) {
  // An H100 measured 1.9 times its rate in bf16.
  if (element && element.isInteger(8))
    return 1.9 * device.bf16Flops;
  if (element && element.isF16())
    return device.f16Flops;
  return element && element.isBF16() ? device.bf16Flops : device.f32Flops;
}

static double matmulRate(const Work &work, const Device &device) {
  return peakFlops(device, work.element) * device.efficiency;
}

static double secondsOnCpu(const Work &work, const Device &device) {
  constexpr double attentionShare = 0.6, dropoutOps = 16;
  double rate = matmulRate(work, device);
  if (work.kind == Work::Kind::Convolution && device.convolutionFlops > 0)
    rate = device.convolutionFlops;
  if (work.kind == Work::Kind::Attention)
    rate = device.attentionFlops > 0 ? device.attentionFlops
                                     : attentionShare * rate;
  double vectorOps =
      work.vectorOps + (work.hasDropout ? dropoutOps * work.scores : 0);
  double computing = work.flops / rate + vectorOps / device.vectorOps;
  double moving = work.bytes / device.memoryBandwidth;
  // Its matmuls copy their operands into blocks before they start on them.
  return work.flops == 0 ? std::max(computing, moving) : computing + moving;
}

// The constants below are fitted to the profiles of one H100, as
// docs/planner.md describes. Each is relative to the device's own rates, and so
// serves other GPUs too. Change them only with new measurements.

static double kernelSeconds(const Work &work, const Device &device) {
  constexpr double memoryLatency = 0.2e-6;
  double share = 1.2;
  if (work.pattern == codegen::MemoryPattern::ColumnSums)
    share = 0.7;
  else if (work.pattern == codegen::MemoryPattern::Unvectorised)
    share = 0.45;
  double bandwidth =
      device.memoryBandwidth * std::min(share, 1 / device.efficiency);
  return std::max({work.bytes / bandwidth, work.vectorOps / device.vectorOps,
                   work.serialSteps * memoryLatency});
}

static double attentionRate(const Work &work, const Device &device) {
  if (device.attentionFlops > 0)
    return device.attentionFlops;
  constexpr double forward = 0.9, backward = 0.35, wideBackward = 0.62,
                   ownKernels = 0.62;
  double share = !work.isBackward       ? forward
                 : work.headSize >= 128 ? wideBackward
                                        : backward;
  return matmulRate(work, device) * share * (work.usesCudnn ? 1 : ownKernels);
}

static double secondsOnGpu(const Work &work, const Device &device) {
  double moving = work.bytes / device.memoryBandwidth;
  double rate = matmulRate(work, device);
  switch (work.kind) {
  case Work::Kind::Kernel:
    return kernelSeconds(work, device);
  case Work::Kind::Matmul: {
    constexpr double misalignedShare = 0.18;
    return std::max(moving, work.flops / rate /
                                (work.isMisaligned ? misalignedShare : 1));
  }
  case Work::Kind::Convolution: {
    constexpr double share = 0.65, misalignedShare = 0.05;
    rate *= work.isMisaligned ? misalignedShare : share;
    return moving +
           work.flops /
               (device.convolutionFlops > 0 ? device.convolutionFlops : rate);
  }
  case Work::Kind::Attention: {
    // For each score. The backward pass visits it twice.
    constexpr double biasOps = 105, dropoutOps = 35;
    double each =
        (work.hasBias ? biasOps : 0) + (work.hasDropout ? dropoutOps : 0);
    return moving + work.flops / attentionRate(work, device) +
           (work.isBackward ? 2 : 1) * each * work.scores / device.vectorOps;
  }
  }
  llvm_unreachable("unknown kind of work");
}

double Work::secondsOn(const Device &device) const {
  if (device.isCpu())
    return device.launchSeconds + secondsOnCpu(*this, device);
  // A GPU's host is taken to stream memory no faster than its link to it.
  return isOnHost ? bytes / device.hostBandwidth
                  : device.launchSeconds + secondsOnGpu(*this, device);
}

double inputSeconds(const Device &device, double bytes) {
  constexpr double gatherBandwidth = 3.5e9;
  return device.isCpu() ? 0 : bytes / gatherBandwidth;
}

} // namespace epl
