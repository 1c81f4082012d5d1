// Mesh coordinates and collectives.

#include "Devices.h"

using namespace mlir;

namespace epl::interpreter {
namespace {

/// Where in `whole` lies the `place`-th of `count` runs of each group of `dim`.
Offsets partOffsets(const Tensor &whole, uint64_t dim, int64_t groups,
                    int64_t place, int64_t count) {
  int64_t runs = product(whole.shape().take_front(dim)) * groups;
  int64_t length = whole.size() / runs / count;
  return stridedOffsets({runs, length}, {length * count, 1}, place * length);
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
}

} // namespace

Devices::Devices(ModelOp model, const RunValues &values) {
  if (MeshAttr mesh = model.getMeshAttr())
    for (auto [name, size] : llvm::zip_equal(mesh.getAxes(), mesh.getSizes())) {
      names.push_back(name.getValue());
      sizes.push_back(model.getForm() == Form::Local ? size : 1);
    }
  for (int64_t rank = 0; rank < product(sizes); ++rank)
    frames.emplace_back(values);
}

StringRef Devices::axisName(uint64_t index) const { return names[index]; }

int64_t Devices::axisSize(StringRef axis) const {
  const auto *found = llvm::find(names, axis);
  return found == names.end() ? 1 : sizes[found - names.begin()];
}

int64_t Devices::axisStride(StringRef axis) const {
  const auto *found = llvm::find(names, axis);
  return found == names.end() ? 1
                              : rowMajorStrides(sizes)[found - names.begin()];
}

int64_t Devices::coordinate(int64_t rank, StringRef axis) const {
  return rank / axisStride(axis) % axisSize(axis);
}

int64_t Devices::peer(int64_t rank, StringRef axis, int64_t place) const {
  return rank + (place - coordinate(rank, axis)) * axisStride(axis);
}

void Devices::shard(const Tensor &whole, StringRef axis, int64_t rank,
                    uint64_t dim, uint64_t groups, Tensor &part) const {
  part.take(whole, partOffsets(whole, dim, static_cast<int64_t>(groups),
                               coordinate(rank, axis), axisSize(axis)));
}

void Devices::gather(Value value, StringRef axis, int64_t rank, uint64_t dim,
                     uint64_t groups, Tensor &whole) const {
  for (int64_t place = 0; place < axisSize(axis); ++place)
    whole.put(frames[peer(rank, axis, place)][value],
              partOffsets(whole, dim, static_cast<int64_t>(groups), place,
                          axisSize(axis)));
}

void Devices::run(AllReduceOp op, int64_t rank) {
  StringRef axis = op.getAxis();
  for (auto [input, result] :
       llvm::zip_equal(op.getInputs(), op.getResults())) {
    // The same order on each device, so that all get the same bits.
    Tensor total = frames[peer(rank, axis, 0)][input];
    for (int64_t place = 1; place < axisSize(axis); ++place)
      combine(op.getCombiner(), frames[peer(rank, axis, place)][input], total);
    total.wrapIntegers();
    frames[rank].copy(result, total);
  }
}

void Devices::run(AllGatherOp op, int64_t rank) {
  gather(op.getInput(), op.getAxis(), rank, op.getDim(), op.getGroups(),
         frames[rank].define(op));
}

void Devices::run(ShardOp op, int64_t rank) {
  shard(frames[rank][op.getInput()], op.getAxis(), rank, op.getDim(),
        op.getGroups(), frames[rank].define(op));
}

bool Devices::runCollective(Operation *op) {
  return dispatch<AllReduceOp, AllGatherOp, ShardOp>(op, [&](auto typed) {
    for (int64_t rank = 0; rank < count(); ++rank)
      run(typed, rank);
  });
}

} // namespace epl::interpreter
