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

} // namespace

RankedTensorType getGlobalType(ParameterOp parameter) {
  auto type = cast<RankedTensorType>(parameter.getType());
  SmallVector<int64_t> shape(type.getShape());
  if (std::optional<ArrayRef<int64_t>> shard = parameter.getShard())
    shape[cutOf(*shard).dim] = shard->back();
  return type.clone(shape);
}

void shardParameter(ParameterOp parameter, const Tensor &whole,
                    const Devices &devices, int64_t rank, Tensor &part) {
  std::optional<ArrayRef<int64_t>> shard = parameter.getShard();
  if (!shard) {
    part = whole;
    return;
  }
  Cut cut = cutOf(*shard);
  Tensor padded(scaled(part.type, cut.dim, devices.axisSize(splitAxis)));
  std::ranges::fill(padded.reals, std::numeric_limits<double>::quiet_NaN());
  padded.put(whole, realOffsets(padded, whole, cut));
  devices.shard(padded, splitAxis, rank, cut, part);
}

Tensor joinParameter(ParameterOp parameter, Value value, Devices &devices,
                     int64_t rank) {
  std::optional<ArrayRef<int64_t>> shard = parameter.getShard();
  if (!shard)
    return devices[rank][value];
  Cut cut = cutOf(*shard);
  Tensor padded = devices.gather(value, splitAxis, rank, cut);
  Tensor whole(getGlobalType(parameter));
  whole.take(padded, realOffsets(padded, whole, cut));
  return whole;
}

} // namespace epl::interpreter
