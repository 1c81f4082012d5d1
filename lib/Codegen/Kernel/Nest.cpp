#include "Nest.h"

using namespace mlir;

namespace epl::codegen {

std::pair<SmallVector<int64_t>, SmallVector<Value>>
encode(const Index &index, ArrayRef<Value> bounds) {
  SmallVector<int64_t> numbers{index.offset()};
  SmallVector<Value> variables;
  for (Digit digit : index.digits()) {
    int64_t id = digit.variable.id;
    if (id >= exec::firstBoundVariable) {
      variables.push_back(bounds[id - exec::firstBoundVariable]);
      id = exec::firstBoundVariable + std::ssize(variables) - 1;
    }
    numbers.append({id, digit.divisor, digit.extent, digit.factor});
  }
  return {numbers, variables};
}

Nest::Nest(exec::NestOp op)
    : op(op), kind(op.getKind()), parallel{ParallelCounter, op.getParallel()},
      serial{SerialCounter, op.getSerial()} {
  auto decode = [&](auto indexed) -> const Index & {
    ArrayRef<int64_t> numbers = indexed.getIndex();
    std::vector<Digit> digits;
    for (size_t at = 1; at < numbers.size(); at += exec::termSize) {
      Variable variable = numbers[at] == ParallelCounter ? parallel : serial;
      if (numbers[at] >= exec::firstBoundVariable) {
        Value bound =
            indexed.getVariables()[numbers[at] - exec::firstBoundVariable];
        variable = {static_cast<unsigned>(llvm::find(bounds, bound) -
                                          bounds.begin() +
                                          exec::firstBoundVariable),
                    bound.getDefiningOp<exec::BoundOp>().getLimit()};
      }
      digits.push_back(
          {variable, numbers[at + 1], numbers[at + 2], numbers[at + 3]});
    }
    return indices[indexed] = Index(numbers[0], std::move(digits));
  };
  SmallVector<Access, 0> loads;
  for (Operation &each : op.getOps()) {
    if (auto bound = dyn_cast<exec::BoundOp>(each)) {
      bounds.push_back(bound);
    } else if (auto position = dyn_cast<exec::PositionOp>(each)) {
      decode(position);
    } else if (auto load = dyn_cast<exec::LoadOp>(each)) {
      loads.push_back({load.getBuffer(), decode(load), /*writes=*/false});
    } else if (auto store = dyn_cast<exec::StoreOp>(each)) {
      stores.push_back(store);
      accesses.push_back({store.getBuffer(), decode(store), /*writes=*/true});
    } else if (auto sum = dyn_cast<exec::SumColumnsOp>(each)) {
      columnSums.push_back(sum);
      columns = sum.getColumns();
      chunk = sum.getChunk();
      accesses.push_back({sum.getBuffer(), 0, /*writes=*/true});
    }
  }
  accesses.append(loads);
}

bool Nest::touches(Value buffer) const {
  return llvm::any_of(
      accesses, [&](const Access &access) { return access.buffer == buffer; });
}

exec::BoundOp Nest::definitionOf(Variable variable) const {
  if (variable.id < exec::firstBoundVariable)
    return {};
  return bounds[variable.id - exec::firstBoundVariable]
      .getDefiningOp<exec::BoundOp>();
}

Kernel::Kernel(exec::FusionOp op) : op(op), tasks(op.getTasks()) {
  for (exec::NestOp nest : op.getOps<exec::NestOp>())
    nests.emplace_back(nest);
}

const Target &Kernel::target() const {
  return exec::isOnHost(nests.front().accesses.front().buffer.getType())
             ? cpuTarget()
             : targetOf(op);
}

SmallVector<Value> Kernel::locals() const {
  llvm::SetVector<Value> locals;
  DenseMap<Value, const Nest *> firstUser;
  for (const Nest &nest : nests)
    for (const Access &access : nest.accesses)
      if (isPrivate(access.buffer) &&
          (firstUser.try_emplace(access.buffer, &nest).first->second != &nest ||
           nest.kind != Nest::Kind::Assign))
        locals.insert(access.buffer);
  return SmallVector<Value>(locals.getArrayRef());
}

const Nest *Kernel::columnNest() const {
  auto found =
      llvm::find_if(nests, [](const Nest &nest) { return nest.columns > 0; });
  return found == nests.end() ? nullptr : &*found;
}

exec::FusionOp wrapInFusion(exec::NestOp nest) {
  int64_t tasks = nest.getParallel();
  for (auto sum : nest.getOps<exec::SumColumnsOp>())
    tasks = nest.getParallel() / sum.getColumns();
  auto fusion = OpBuilder(nest).create<exec::FusionOp>(nest.getLoc(), tasks);
  Block &body = fusion.getRegion().emplaceBlock();
  nest->moveBefore(&body, body.end());
  return fusion;
}

} // namespace epl::codegen
