// Shards of parameters, with the padding that makes them equal.

#include "Parameters.h"

#include <limits>

using namespace mlir;

namespace epl::interpreter {
namespace {

Cut cutOf(ArrayRef<int64_t> shard) {
  return {static_cast<uint64_t>(shard[0]), static_cast<uint64_t>(shard[1])};
}

/// Where the elements of `whole` lie in `padded`, whose groups end in excess.
Offsets realOffsets(const Tensor &padded, const Tensor &whole, Cut cut) {
  int64_t runs = product(whole.shape().take_front(cut.dim)) *
                 static_cast<int64_t>(cut.groups);
  return stridedOffsets({runs, whole.size() / runs}, {padded.size() / runs, 1});
}

/// What a device would hold without ZeRO.
RankedTensorType replicaType(ParameterOp parameter) {
  return parameter.getType().clone(parameter.getReplicaShape());
}

/// What it would hold without ZeRO and with all experts.
RankedTensorType typeWithAllExperts(ParameterOp parameter) {
  if (!parameter->hasAttr(byExpertAttrName))
    return replicaType(parameter);
  return scaled(replicaType(parameter), 0,
                parameter.getParentOp().getAxisSize(expertAxis));
}

Offsets firstOffsets(int64_t count) { return stridedOffsets({count}, {1}); }

/// Joins the replicas' runs of `value`, if it is one.
Tensor joinRuns(ParameterOp parameter, Value value, bool isRun,
                Devices &devices, int64_t rank) {
  if (!isRun)
    return devices[rank][value];
  Tensor held(replicaType(parameter));
  held.take(devices.gather(value, replicaAxisOf(parameter), rank, Cut()),
            firstOffsets(held.size()));
  return held;
}

Tensor joinExperts(ParameterOp parameter, Value value, bool isRun,
                   Devices &devices, int64_t rank) {
  auto partOf = [&](int64_t peer) {
    return joinRuns(parameter, value, isRun, devices, peer);
  };
  return parameter->hasAttr(byExpertAttrName)
             ? devices.gather(expertAxis, rank, Cut(), partOf)
             : partOf(rank);
}

} // namespace

RankedTensorType getGlobalType(ParameterOp parameter) {
  SmallVector<int64_t> shape(typeWithAllExperts(parameter).getShape());
  if (std::optional<ArrayRef<int64_t>> shard = parameter.getShard())
    shape[cutOf(*shard).dim] = shard->back();
  return parameter.getType().clone(shape);
}

void shardParameter(ParameterOp parameter, const Tensor &whole,
                    const Devices &devices, int64_t rank, Tensor &part) {
  Tensor held(typeWithAllExperts(parameter));
  if (std::optional<ArrayRef<int64_t>> shard = parameter.getShard()) {
    Cut cut = cutOf(*shard);
    Tensor padded(scaled(held.type, cut.dim, devices.axisSize(splitAxis)));
    std::ranges::fill(padded.reals, std::numeric_limits<double>::quiet_NaN());
    padded.put(whole, realOffsets(padded, whole, cut));
    devices.shard(padded, splitAxis, rank, cut, held);
  } else {
    held = whole;
  }
  if (parameter->hasAttr(byExpertAttrName)) {
    Tensor all = std::exchange(held, Tensor(replicaType(parameter)));
    devices.shard(all, expertAxis, rank, Cut(), held);
  }
  if (!parameter.getUnshardedShape()) {
    part = std::move(held);
    return;
  }
  Tensor runs(scaled(part.type, 0, devices.axisSize(replicaAxisOf(parameter))));
  std::ranges::fill(runs.reals, std::numeric_limits<double>::quiet_NaN());
  runs.put(held, firstOffsets(held.size()));
  devices.shard(runs, replicaAxisOf(parameter), rank, Cut(), part);
}

Tensor joinParameter(ParameterOp parameter, Value value, bool isRun,
                     Devices &devices, int64_t rank) {
  std::optional<ArrayRef<int64_t>> shard = parameter.getShard();
  if (!shard)
    return joinExperts(parameter, value, isRun, devices, rank);
  Cut cut = cutOf(*shard);
  Tensor padded = devices.gather(splitAxis, rank, cut, [&](int64_t peer) {
    return joinExperts(parameter, value, isRun, devices, peer);
  });
  Tensor whole(getGlobalType(parameter));
  whole.take(padded, realOffsets(padded, whole, cut));
  return whole;
}

} // namespace epl::interpreter
