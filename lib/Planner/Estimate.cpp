#include "Estimate.h"

#include "Costs.h"
#include "epl/Transforms/OptimizerState.h"

using namespace mlir;

namespace epl {

/// `routes` has the groups of the grouped matmuls so far.
static void countExperts(nn::GroupedMatmulOp matmul, DenseSet<Value> &routes,
                         Sizes &sizes) {
  auto rows = static_cast<double>(nn::bytesOf(matmul.getLhs()));
  sizes.experts = std::gcd(sizes.experts, nn::shapeOf(matmul.getRhs())[0]);
  sizes.expertBytes += static_cast<double>(nn::bytesOf(matmul.getRhs()));
  sizes.expertActivationBytes +=
      rows + static_cast<double>(nn::bytesOf(matmul));
  if (routes.insert(matmul.getGroups()).second)
    sizes.routedBytes += 2 * rows;
}

Sizes sizesOf(ModelOp source) {
  Sizes sizes{.batch = source.getBatchSize()};
  for (ParameterOp weight : source.getOps<ParameterOp>())
    if (weight.getRole() != Role::Optimizer)
      sizes.weightBytes += static_cast<double>(exec::bytesOf(weight.getType()));
  sizes.optimizerBytes = static_cast<double>(optimizerStateBytes(source));

  // Scopes hide where their results come from, so weights are followed instead
  // of data.
  DenseSet<Value> weights, routes;
  std::vector<double> narrows;
  source.getFunction(Purpose::Train).walk([&](Operation *op) {
    ++sizes.operations;
    sizes.hasScopes |= isa<ReplicateOp, SplitOp>(op);
    auto isWeight = [&](Value value) { return weights.contains(value); };
    if (isa<ReadOp>(op) ||
        (op->getNumOperands() == 1 && isWeight(op->getOperand(0))))
      weights.insert_range(op->getResults());
    if (!op->hasTrait<nn::OnePrecision>())
      return;
    auto grouped = dyn_cast<nn::GroupedMatmulOp>(op);
    if (grouped)
      countExperts(grouped, routes, sizes);
    if (auto attention = dyn_cast<nn::AttentionOp>(op)) {
      sizes.length =
          std::max(sizes.length, nn::shapeOf(attention.getQuery())[2]);
      // Keys are still repeated here, so this takes them for half as large.
      sizes.attendedBytes +=
          3 * static_cast<double>(nn::bytesOf(attention.getQuery()));
    }
    sizes.flops +=
        static_cast<double>(cast<nn::MathOpInterface>(op).getFlops());
    auto narrowest = static_cast<double>(nn::bytesOf(op->getResult(0)));
    sizes.activationBytes += narrowest;
    sizes.largestBytes = std::max(sizes.largestBytes, narrowest);
    for (Value operand : op->getOperands()) {
      if (isWeight(operand) || (grouped && operand == grouped.getGroups()) ||
          cast<nn::MathOpInterface>(op).staysF32(operand))
        continue;
      sizes.activationBytes += static_cast<double>(nn::bytesOf(operand));
      narrowest =
          std::min(narrowest, static_cast<double>(nn::bytesOf(operand)));
    }
    if (llvm::any_of(op->getOperands(), isWeight))
      narrows.push_back(narrowest);
  });
  // Layers may share their experts.
  sizes.expertBytes = std::min(sizes.expertBytes, sizes.weightBytes);
  llvm::sort(narrows);
  sizes.layers = std::ssize(narrows);
  sizes.lowPrecisionBytes = std::reduce(narrows.begin(), narrows.end());
  sizes.boundaryBytes = narrows.empty() ? 0 : narrows[narrows.size() / 2];
  return sizes;
}

namespace {

/// One device's part of a candidate.
struct Estimator {
  Estimator(const Candidate &candidate, const Sizes &sizes, Type element)
      : candidate(candidate), sizes(sizes), element(element),
        replicas(static_cast<double>(candidate.grid.replicas)),
        stages(static_cast<double>(candidate.grid.stages())),
        split(static_cast<double>(candidate.grid.rankAt(1, 0)) / stages),
        micro(static_cast<double>(candidate.microBatches)),
        experts(static_cast<double>(candidate.experts)),
        expertWeights(sizes.expertBytes / experts / split / stages),
        weights((sizes.weightBytes - sizes.expertBytes) / split / stages +
                expertWeights),
        narrowing(element.isF32() ? 1 : 0.55),
        // What lies between a split's regions stays whole, and experts have
        // room for the rows of their whole group.
        activations(narrowing *
                    (sizes.activationBytes +
                     (experts - 1) * sizes.expertActivationBytes) /
                    replicas / stages * (0.3 + 0.7 / split)) {}

  /// A device's part of state as large as `whole` that ZeRO divides from this
  /// level on.
  double held(double whole, StringRef level) const {
    if (candidate.zero >= level)
      return whole / split / stages / replicas;
    return whole * weights / std::max(sizes.weightBytes, 1.0);
  }

  double bytes() const {
    double state = held(sizes.weightBytes, "v2") +
                   held(sizes.weightBytes, "v1") +
                   held(sizes.optimizerBytes, "v0");
    if (!element.isF32() && candidate.zero != "v2")
      state += weights / 2;
    double slots =
        stages == 1 ? 1
        : candidate.strategy == "PreferForward"
            ? micro
            : std::min(micro,
                       stages *
                           (candidate.strategy == "Interleaved" ? 1.5 : 1));
    double perMicroBatch = 0.8 * activations / micro;
    double working =
        2 * experts * sizes.largestBytes / replicas / micro / split;
    if (candidate.recomputation.empty())
      return state + slots * perMicroBatch + working;
    // A block of about five layers is made again at a time, from one tensor in
    // twelve.
    double blocks =
        std::max(1.0, static_cast<double>(sizes.layers) / stages / 5);
    return state + perMicroBatch * std::min(slots, slots / 12 + 1.5 / blocks) +
           working;
  }

  /// By how much the slowest device holds the others up.
  double imbalance(const DeviceMap &map) const {
    auto speeds = llvm::map_to_vector(map.devices, speedOf);
    double mean = std::reduce(speeds.begin(), speeds.end()) /
                  static_cast<double>(speeds.size());
    bool isBalanced =
        stages > 1 || (replicas > 1 && micro > 2 && experts == 1 &&
                       candidate.context == 1 && candidate.zero <= "v0");
    return speeds[0] / (isBalanced ? mean : *llvm::min_element(speeds));
  }

  double seconds(const DeviceMap &map) const {
    const Device &device = map.devices.front();
    double passes = candidate.recomputation.empty() ? 3 : 3.9;
    Work products{.element = element,
                  .flops = passes * sizes.flops / replicas / stages / split,
                  .bytes =
                      passes * (activations + micro * narrowing * weights)};
    Work rest{.bytes = 2 * passes * activations +
                       (micro > 1 ? 3 * micro * weights : 0)};
    double launches = micro * static_cast<double>(sizes.operations) / stages;
    Group alongSplit(map.stageDevices(0, 0));
    double sums =
        static_cast<double>(sizes.layers) / stages * micro * passes / 3;
    // Forward and backward, and forward again under recomputation.
    double exchanges = candidate.recomputation.empty() ? 2 : 3;
    double busy =
        imbalance(map) * (products.secondsOn(device) + rest.secondsOn(device)) +
        launches * device.launchSeconds / 2 +
        2 * sums *
            alongSplit.scatterSeconds(sizes.boundaryBytes / replicas / micro) +
        exchanges * map.ofReplicas(0, candidate.experts, 1)
                        .allToAllSeconds(narrowing * sizes.routedBytes /
                                         replicas / stages);

    busy += exchanges * micro *
            map.ofReplicas(0, candidate.context, 1)
                .allToAllSeconds(narrowing * sizes.attendedBytes / replicas /
                                 stages / split / micro);

    double bubble = candidate.strategy == "ZeroBubble"    ? 0.4
                    : candidate.strategy == "Interleaved" ? 0.6
                                                          : 1;
    // Fewer micro-batches than stages leave no work to fill the gaps with.
    busy *= 1 + (micro < stages ? 1 : bubble) * (stages - 1) / micro;

    // Cuts lie between layers, so the slowest stage has about one too many.
    busy *= 1 + (stages - 1) /
                    static_cast<double>(std::max<int64_t>(sizes.layers, 1));

    double whole = map.alongData(0).scatterSeconds(weights - expertWeights);
    if (expertWeights > 0)
      whole += map.ofReplicas(0, candidate.grid.replicas / candidate.experts,
                              candidate.experts)
                   .scatterSeconds(expertWeights);
    double repeated = micro * whole *
                      ((candidate.zero >= "v1" ? 1 : 0) +
                       (candidate.zero == "v2" ? 2 * narrowing : 0));
    double once = whole * (candidate.zero == "v2"   ? 0
                           : candidate.zero == "v1" ? 1
                                                    : 2);
    Work update{
        .bytes = held(3 * sizes.weightBytes + 2 * sizes.optimizerBytes, "v0")};
    return (device.isCpu()
                ? busy + repeated
                : std::max(busy, repeated) + 0.2 * std::min(busy, repeated)) +
           once + update.secondsOn(device);
  }

  const Candidate &candidate;
  const Sizes &sizes;
  Type element;
  double replicas, stages, split, micro, experts, expertWeights, weights,
      narrowing, activations;
};

} // namespace

void estimate(Candidate &candidate, const Sizes &sizes, const DeviceMap &map,
              Type element) {
  Estimator estimator(candidate, sizes, element);
  candidate.seconds = estimator.seconds(map);
  candidate.bytes = estimator.bytes();
}

} // namespace epl
