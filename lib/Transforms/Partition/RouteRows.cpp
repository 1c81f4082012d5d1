// Sorts the rows of grouped matmuls by group, and sends them to the devices
// that hold their experts. What lies between two matmuls of the same groups,
// such as an activation, is done on the sorted rows, where they are.

#include "AxisPlan.h"
#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_ROUTEROWS
#include "epl/Transforms/Passes.h.inc"

namespace {

using Operands = SmallVector<unsigned, 2>;

RankedTensorType withRows(Value tensor, int64_t rows) {
  nn::Shape shape(nn::shapeOf(tensor));
  shape[0] = rows;
  return nn::typeOf(tensor).clone(shape);
}

/// The operands that have the result's rows, if the operation treats every row
/// alike and alone. It must also bear rows that mean nothing, so it may take no
/// indices.
std::optional<Operands> rowOperandsOf(Operation *op) {
  if (isGrouped(op))
    return isa<nn::GroupedOuterOp>(op) ? Operands{0, 1} : Operands{0};
  if (!op->hasTrait<nn::PerElement>() &&
      !isa<nn::BroadcastOp, nn::ReshapeOp, nn::TransposeOp, nn::SliceOp,
           nn::PadOp, nn::ConcatOp, nn::ReduceOp, nn::SoftmaxOp>(op))
    return std::nullopt;
  nn::IndexFactors rule = factorsOf(op);
  if (rule.results[0].empty() || rule.results[0][0].size() != 1)
    return std::nullopt;
  unsigned factor = rule.results[0][0][0];
  if (rule.factors[factor].kind != nn::FactorKind::Parallel)
    return std::nullopt;
  Operands operands;
  for (auto [index, tensor] : llvm::enumerate(rule.operands))
    for (auto [dim, factors] : llvm::enumerate(tensor)) {
      if (!llvm::is_contained(factors, factor))
        continue;
      if (dim != 0 || factors.size() != 1)
        return std::nullopt;
      operands.push_back(index);
    }
  return operands;
}

/// One assignment of rows to groups.
class Route {
public:
  /// `devices` divide the `groupCount` groups.
  Route(Operation *first, int64_t groupCount, int64_t devices)
      : rows(nn::countOf(first->getOperand(2))), devices(devices) {
    nn::MathBuilder b(first);
    Value groups = first->getOperand(2);
    groups =
        b.create<nn::InRangeOp>(groups.getType(), "expert", groups, groupCount);
    sort = b.create<nn::ArgSortOp>(groups.getType(), groups.getType(), groups,
                                   /*descending=*/false);
    nn::Shape pairs{groupCount, rows};
    Value isMember = b.compare(nn::Predicate::EQ, b.broadcast(groups, pairs, 1),
                               b.indexAlong(pairs, 0));
    sizes = b.sum(b.cast(isMember, b.getI64Type()), 1);
    if (devices == 1)
      return;
    RankedTensorType type = nn::typeOf(sizes);
    counts =
        b.create<AllGatherOp>(type.clone({devices, groupCount}), expertAxis,
                              b.reshape(sizes, {1, groupCount}), 0, 1);
    sizes = b.create<ShardOp>(type.clone(groupCount / devices), expertAxis,
                              b.sum(counts, 0), 0, 1);
  }

  /// Replaces an operation by the same one on sorted rows.
  void adopt(Operation *op) {
    nn::MathBuilder b(op);
    Operation *copy = onSortedRows(b, op);
    Value result = copy->getResult(0);
    if (isGrouped(op)) {
      copy->setOperand(2, sizes);
      copy->setAttr("sorted", b.getI64IntegerAttr(rows));
      copy->removeDiscardableAttr(byExpertAttrName);
    }
    if (!isa<nn::GroupedOuterOp>(op)) {
      result = take(b, exchange(b, result, /*back=*/true), sort.getPlaces());
      sorted[result] = copy->getResult(0);
    }
    op->getResult(0).replaceAllUsesWith(result);
  }

private:
  /// All rows may go to one device.
  int64_t capacity() const { return rows * devices; }

  static Value take(nn::MathBuilder &b, Value table, Value indices) {
    return b.create<nn::GatherOp>(table.getType(), table, indices, 0, 0);
  }

  Value exchange(nn::MathBuilder &b, Value tensor, bool back) const {
    if (devices == 1)
      return tensor;
    return b.create<ExchangeRowsOp>(withRows(tensor, back ? rows : capacity()),
                                    expertAxis, tensor, counts, back);
  }

  Operation *onSortedRows(nn::MathBuilder &b, Operation *op) {
    auto operands = llvm::to_vector(op->getOperands());
    Operands withRowsOfResult = *rowOperandsOf(op);
    for (unsigned index : withRowsOfResult)
      operands[index] = sortedForm(b, operands[index]);
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    if (!isa<nn::GroupedOuterOp>(op))
      copy->getResult(0).setType(withRows(op->getResult(0), capacity()));
    return copy;
  }

  Value sortedForm(nn::MathBuilder &b, Value value) {
    if (Value known = sorted.lookup(value))
      return known;
    Operation *op = value.getDefiningOp();
    Operation *whole = op;
    while (isa<ShardOp>(whole))
      whole = whole->getOperand(0).getDefiningOp();
    Value made;
    if (auto literal = dyn_cast<nn::ConstantOp>(whole);
        literal && literal.getValue().isSplat()) {
      RankedTensorType type = withRows(value, capacity());
      made = b.create<nn::ConstantOp>(
          type, cast<DenseElementsAttr>(literal.getValue()).resizeSplat(type));
    } else if (isa<nn::BroadcastOp>(op) && rowOperandsOf(op)) {
      made = onSortedRows(b, op)->getResult(0);
    } else {
      made = exchange(b, take(b, value, sort.getOrder()), /*back=*/false);
    }
    return sorted[value] = made;
  }

  int64_t rows, devices;
  nn::ArgSortOp sort;
  /// The rows that each device has for each group, and those that this one gets
  /// for each of its own.
  Value counts, sizes;
  DenseMap<Value, Value> sorted;
};

/// The groups of the rows, how many groups there are, and on how many devices.
using RouteKey = std::tuple<Value, int64_t, int64_t>;
using Members = DenseMap<Operation *, RouteKey>;

RouteKey keyOf(Operation *grouped) {
  int64_t devices =
      grouped->hasAttr(byExpertAttrName) ? axisSizeAt(grouped, expertAxis) : 1;
  return {grouped->getOperand(2), countGroups(grouped) * devices, devices};
}

/// The grouped products, and the work on single rows that follows from them.
Members findFollowers(FunctionOp function) {
  Members followers;
  for (Operation &op : function.getOps()) {
    if (isGrouped(&op)) {
      followers[&op] = keyOf(&op);
      continue;
    }
    for (unsigned index : rowOperandsOf(&op).value_or(Operands())) {
      Operation *source = op.getOperand(index).getDefiningOp();
      if (followers.contains(source) && !isa<nn::GroupedOuterOp>(source)) {
        RouteKey key = followers.at(source);
        followers.try_emplace(&op, key);
      }
    }
  }
  return followers;
}

/// Those of them that lead to a grouped product again, and the sums of two,
/// such as a matmul and its bias, which then travel as one.
Members findMembers(FunctionOp function) {
  Members followers = findFollowers(function), members;
  auto isMember = [&](Operation *op, const RouteKey &key) {
    return members.contains(op) && members.at(op) == key;
  };
  for (Operation &op : llvm::reverse(*function.getBody()))
    if (auto found = followers.find(&op);
        found != followers.end() &&
        (isGrouped(&op) || llvm::any_of(op.getUsers(), [&](Operation *user) {
           return isMember(user, found->second);
         })))
      members.insert(*found);
  for (nn::AddOp add : function.getOps<nn::AddOp>())
    if (auto found = followers.find(add);
        found != followers.end() &&
        llvm::all_of(add->getOperands(), [&](Value term) {
          return isMember(term.getDefiningOp(), found->second);
        }))
      members.insert(*found);
  return members;
}

void routeRows(FunctionOp function) {
  Members members = findMembers(function);
  if (members.empty())
    return;
  DenseMap<RouteKey, std::unique_ptr<Route>> routes;
  for (Operation *op : opsOf(function)) {
    // Where one group holds all replicas, an expert's gradient is complete.
    if (auto sum = dyn_cast<AllReduceOp>(op);
        sum && sum.getAxis() == expertDataAxis &&
        axisSizeAt(op, expertDataAxis) == 1)
      sum->replaceAllUsesWith(sum.getInputs());
    auto found = members.find(op);
    if (found == members.end())
      continue;
    auto [groups, groupCount, devices] = found->second;
    std::unique_ptr<Route> &route = routes[found->second];
    if (!route)
      route = std::make_unique<Route>(op, groupCount, devices);
    route->adopt(op);
  }
  eraseUnused(function);
}

struct RouteRows : impl::RouteRowsBase<RouteRows> {
  void runOnOperation() override {
    if (failed(transformLocalModel(
            getOperation(), getArgument(), [](ModelOp model, const Config &) {
              llvm::for_each(model.getOps<FunctionOp>(), routeRows);
              return success();
            })))
      signalPassFailure();
  }
};

} // namespace
} // namespace epl
