// Mesh coordinates and collectives.

#include "Devices.h"

#include "epl/Dialect/EPL/Context.h"
#include "epl/Dialect/EPL/Time.h"

using namespace mlir;

namespace epl::interpreter {
namespace {

/// Where in `whole` lies the `place`-th of `count` runs of each group.
Offsets partOffsets(const Tensor &whole, Cut cut, int64_t place,
                    int64_t count) {
  int64_t runs = product(whole.shape().take_front(cut.dim)) *
                 static_cast<int64_t>(cut.groups);
  int64_t length = whole.size() / runs / count;
  return stridedOffsets({runs, length}, {length * count, 1}, place * length);
}

} // namespace

RankedTensorType scaled(RankedTensorType type, uint64_t dim, int64_t factor) {
  SmallVector<int64_t> shape(type.getShape());
  shape[dim] *= factor;
  return type.clone(shape);
}

void combine(Combiner combiner, const Tensor &other, Tensor &total) {
  auto apply = [&](auto a, auto b, auto sum) {
    if (combiner == Combiner::Sum)
      return sum;
    return combiner == Combiner::Max ? maximum(a, b) : minimum(a, b);
  };
  for (auto [a, b] : llvm::zip_equal(total.reals, other.reals))
    a = apply(a, b, a + b);
  for (auto [a, b] : llvm::zip_equal(total.integers, other.integers))
    a = apply(a, b, wrappingAdd(a, b));
  total.fitToType();
}

Devices::Devices(ModelOp model, int64_t stage, const RunValues &values) {
  bool isLocal = model.getForm() == Form::Local;
  if (MeshAttr mesh = model.getMeshAttr())
    for (StringRef name : mesh.getAxes()) {
      names.push_back(name);
      sizes.push_back(isLocal ? model.getAxisSize(name, stage) : 1);
      if (name == microAxis)
        microBatchCount = std::exchange(sizes.back(), 1);
      if (name == expertAxis)
        expertDevices = sizes.back();
      if (name == contextAxis)
        contextDevices = sizes.back();
      // These only number the replicas in another way.
      if (llvm::is_contained({ownerAxis, expertAxis, expertDataAxis,
                              contextAxis, contextDataAxis},
                             name))
        sizes.back() = 1;
    }
  for (int64_t rank = 0; rank < product(sizes); ++rank)
    frames.emplace_back(values);
}

StringRef Devices::axisName(uint64_t index) const { return names[index]; }

int64_t Devices::axisSize(StringRef axis) const {
  if (axis == microAxis)
    return microBatchCount;
  if (axis == ownerAxis)
    return axisSize(dataAxis);
  if (axis == expertAxis)
    return expertDevices;
  if (axis == expertDataAxis)
    return axisSize(dataAxis) / expertDevices;
  if (axis == contextAxis)
    return contextDevices;
  if (axis == contextDataAxis)
    return axisSize(dataAxis) / contextDevices;
  const auto *found = llvm::find(names, axis);
  return found == names.end() ? 1 : sizes[found - names.begin()];
}

int64_t Devices::axisStride(StringRef axis) const {
  if (axis == expertAxis || axis == expertDataAxis)
    return axisStride(dataAxis) * (axis == expertAxis ? 1 : expertDevices);
  if (axis == contextAxis || axis == contextDataAxis)
    return axisStride(dataAxis) * (axis == contextAxis ? 1 : contextDevices);
  const auto *found = llvm::find(names, axis);
  return found == names.end() ? 1
                              : rowMajorStrides(sizes)[found - names.begin()];
}

int64_t Devices::coordinate(int64_t rank, StringRef axis) const {
  if (!isInTime(axis))
    return rank / axisStride(axis) % axisSize(axis);
  // The replicas take runs of all micro-batches. One that is done repeats its
  // last.
  int64_t number = microBatch;
  if (!shares.empty()) {
    int64_t replica = coordinate(rank, dataAxis);
    number = std::reduce(shares.begin(), shares.begin() + replica) +
             std::min(microBatch, shares[replica] - 1);
  }
  return axis == microAxis ? number % microBatchCount
                           : number / microBatchCount;
}

bool Devices::isDone(int64_t rank) const {
  return !shares.empty() && microBatch >= shares[coordinate(rank, dataAxis)];
}

int64_t Devices::rankAt(int64_t replica, int64_t place) const {
  return replica * axisStride(dataAxis) + place * axisStride(splitAxis);
}

int64_t Devices::peer(int64_t rank, StringRef axis, int64_t place) const {
  return rank + (place - coordinate(rank, axis)) * axisStride(axis);
}

void Devices::shard(const Tensor &whole, StringRef axis, int64_t rank, Cut cut,
                    Tensor &part) const {
  part.take(whole,
            partOffsets(whole, cut, coordinate(rank, axis), axisSize(axis)));
}

Tensor Devices::gather(StringRef axis, int64_t rank, Cut cut,
                       function_ref<Tensor(int64_t)> partOf) const {
  int64_t size = axisSize(axis);
  Tensor whole(scaled(partOf(rank).type, cut.dim, size));
  for (int64_t place = 0; place < size; ++place)
    whole.put(partOf(peer(rank, axis, place)),
              partOffsets(whole, cut, place, size));
  return whole;
}

Tensor Devices::gather(Value value, StringRef axis, int64_t rank,
                       Cut cut) const {
  return gather(axis, rank, cut,
                [&](int64_t peer) { return frames[peer][value]; });
}

Tensor Devices::reduce(Combiner combiner, Value value, StringRef axis,
                       int64_t rank) const {
  // The same order on each device, so that all get the same bits.
  Tensor total = frames[peer(rank, axis, 0)][value];
  for (int64_t place = 1; place < axisSize(axis); ++place)
    combine(combiner, frames[peer(rank, axis, place)][value], total);
  return total;
}

void Devices::run(AllReduceOp op, int64_t rank) {
  for (auto [input, result] : llvm::zip_equal(op.getInputs(), op.getResults()))
    frames[rank].copy(result,
                      reduce(op.getCombiner(), input, op.getAxis(), rank));
}

void Devices::run(AllGatherOp op, int64_t rank) {
  if (isTotal(op)) {
    Tensor whole = microBatch == 0 ? Tensor(op.getType()) : frames[rank][op];
    whole.put(frames[rank][op.getInput()],
              partOffsets(whole, {op.getDim(), op.getGroups()}, microBatch,
                          microBatchCount));
    return frames[rank].copy(op, whole);
  }
  frames[rank].copy(op, gather(op.getInput(), op.getAxis(), rank,
                               {op.getDim(), op.getGroups()}));
}

void Devices::run(ShardOp op, int64_t rank) {
  shard(frames[rank][op.getInput()], op.getAxis(), rank,
        {op.getDim(), op.getGroups()}, frames[rank].define(op));
}

void Devices::run(ReduceScatterOp op, int64_t rank) {
  shard(reduce(Combiner::Sum, op.getInput(), op.getAxis(), rank), op.getAxis(),
        rank, {op.getDim(), op.getGroups()}, frames[rank].define(op));
}

void Devices::run(AllToAllOp op, int64_t rank) {
  Tensor whole =
      gather(op.getInput(), op.getAxis(), rank, {op.getDim(), op.getGroups()});
  shard(whole, op.getAxis(), rank, {op.getToDim(), op.getToGroups()},
        frames[rank].define(op));
}

void Devices::run(ExchangeRowsOp op, int64_t rank) {
  StringRef axis = op.getAxis();
  const Tensor &counts = frames[rank][op.getCounts()];
  int64_t size = axisSize(axis), groups = counts.shape()[1],
          own = coordinate(rank, axis);
  Tensor &result = frames[rank].define(op);
  std::ranges::fill(result.reals, NAN);
  int64_t width = result.size() / result.shape()[0];
  // How many elements each device has sent so far, and how many it has got.
  std::vector<int64_t> sent(size), got(size);
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t device = 0; device < size; ++device) {
      int64_t from = device, to = group / (groups / size);
      if (op.getBack())
        std::swap(from, to);
      int64_t count = counts.integers[device * groups + group] * width;
      const Tensor &input = frames[peer(rank, axis, from)][op.getInput()];
      if (to == own && input.isReal())
        std::copy_n(input.reals.begin() + sent[from], count,
                    result.reals.begin() + got[to]);
      else if (to == own)
        std::copy_n(input.integers.begin() + sent[from], count,
                    result.integers.begin() + got[to]);
      sent[from] += count;
      got[to] += count;
    }
  }
}

bool Devices::runCollective(Operation *op) {
  return dispatch<AllReduceOp, AllGatherOp, ShardOp, ReduceScatterOp,
                  AllToAllOp, ExchangeRowsOp>(op, [&](auto typed) {
    for (int64_t rank = 0; rank < count(); ++rank)
      run(typed, rank);
  });
}

} // namespace epl::interpreter
