// The one place where communication enters a program.

#include "epl/Dialect/NN/MathBuilder.h"
#include "epl/Transforms/Dataflow.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_INSERTCOLLECTIVES
#include "epl/Transforms/Passes.h.inc"

namespace {

/// Changes layouts one axis at a time, and each value's only once.
class Resharder {
public:
  explicit Resharder(FunctionOp function) : update(updateOps(function)) {
    for (Operation &op : function.getOps())
      for (OpOperand &operand : op.getOpOperands())
        if (neededLayout(operand).getAxes().empty())
          wantedWhole.insert(operand.get());
  }

  LogicalResult provide(OpOperand &operand, ArrayRef<StringAttr> axes) {
    LayoutAttr needed = neededLayout(operand);
    Value value = operand.get();
    for (StringAttr axis : axes) {
      Placement has = layoutOf(value).along(axis), needs = needed.along(axis);
      if (has == needs)
        continue;
      if (needs.isPartial())
        return emitError(operand.getOwner()->getLoc())
               << "no collective turns " << layoutOf(value) << " into "
               << needed;
      if (!has.isReplicated() && !isOneStep(value, axis, needs))
        value = change(value, axis, Placement(), operand.getOwner());
      if (needs.isSplit())
        value = change(value, axis, needs, operand.getOwner());
    }
    operand.set(value);
    return success();
  }

private:
  /// Whether one collective gives the split, without making the value whole.
  bool isOneStep(Value value, StringAttr axis, Placement to) const {
    Placement from = layoutOf(value).along(axis);
    auto isEven = [&](Placement split) {
      return nn::shapeOf(value)[split.dim] %
                 axisSizeAt(value.getDefiningOp(), axis) ==
             0;
    };
    if (axis == microAxis || !to.isSplit() || !isEven(to) ||
        wantedWhole.contains(value))
      return false;
    return from.isPartial() ? from.combiner == Combiner::Sum
                            : from.dim != to.dim && isEven(from);
  }

  Value change(Value value, StringAttr axis, Placement to, Operation *user) {
    LayoutAttr layout = layoutOf(value).with(axis, to);
    Value &result = made[{value, layout}];
    if (result)
      return result;

    Placement from = layoutOf(value).along(axis);
    Type type = value.getType();
    nn::MathBuilder b(user);
    b.setPlace(value.getDefiningOp()->getDiscardableAttr(nn::placeAttrName));
    if (from.isPartial()) {
      // As early as it can start, to overlap whatever comes before its use.
      b.setInsertionPointAfterValue(value);
      b.setLoc(value.getLoc());
    }
    if (from.isReplicated()) {
      result = b.create<ShardOp>(type, axis, value, to.dim, to.groups);
    } else if (from.isSplit() && to.isSplit()) {
      result = b.create<AllToAllOp>(type, axis, value, from.dim, from.groups,
                                    to.dim, to.groups);
    } else if (from.isSplit()) {
      if (axis != microAxis && !update.contains(user))
        remarkOnGather(value, user);
      result = b.create<AllGatherOp>(type, axis, value, from.dim, from.groups);
    } else if (to.isSplit()) {
      result = b.create<ReduceScatterOp>(type, axis, value, to.dim, to.groups);
    } else if (axis == microAxis) {
      result = b.create<AccumulateOp>(type, from.combiner, value);
    } else {
      result =
          b.create<AllReduceOp>(type, from.combiner, axis, value).getResult(0);
    }
    setLayouts(result.getDefiningOp(), layoutsAttrName, layout);
    return result;
  }

  static void remarkOnGather(Value value, Operation *user) {
    constexpr int64_t largeBytes = 1 << 20;
    // The rows of an embedding's gradient are gathered by choice.
    if (nn::bytesOf(value) < largeBytes || isa<nn::ScatterAddOp>(user))
      return;
    Purpose purpose = user->getParentOfType<FunctionOp>().getPurpose();
    // Training comes first, and one remark for a line is enough.
    FunctionOp train =
        user->getParentOfType<ModelOp>().getFunction(Purpose::Train);
    if (purpose != Purpose::Train &&
        llvm::any_of(train.getOps<AllGatherOp>(), [&](AllGatherOp gather) {
          return gather.getLoc() == user->getLoc();
        }))
      return;
    InFlightDiagnostic remark = emitRemark(user->getLoc());
    remark << user->getName() << " needs all of a divided tensor, so each ";
    if (purpose == Purpose::Train)
      remark << "step";
    else
      remark << "batch of " << stringifyPurpose(purpose);
    remark << " gathers its " << nn::bytesOf(value) << " bytes";
  }

  DenseMap<std::pair<Value, Attribute>, Value> made;
  DenseSet<Value> wantedWhole;
  OpSet update;
};

} // namespace

/// The all-reduce or reduce-scatter that only `value`'s one user reads, if its
/// operand's layout shows that this run of the pass has made it.
static Operation *freshSum(Value value) {
  Operation *op = value.getDefiningOp();
  bool sums = isa<AllReduceOp, ReduceScatterOp>(op) && value.hasOneUse() &&
              llvm::is_contained(layoutOf(op->getOperand(0)).getPlacements(),
                                 Placement::partial(Combiner::Sum));
  // An expert's gradient may come to be summed over fewer devices.
  return sums && !op->getOperand(0).getDefiningOp<nn::GroupedOuterOp>()
             ? op
             : nullptr;
}

/// (x + sum(a)) + sum(b) becomes x + sum(a + b). A gradient that comes back
/// through separate query, key and value matmuls then needs one collective.
static void mergeSums(nn::AddOp outer) {
  Operation *second = freshSum(outer.getRhs());
  if (!second)
    return;
  // Looking further up would keep a large partial sum alive for long.
  int64_t steps = nn::rankOf(outer) == 0 ? INT64_MAX : 2;
  for (auto inner = outer.getLhs().getDefiningOp<nn::AddOp>();
       inner && inner->hasOneUse() && steps-- > 0;
       inner = inner.getLhs().getDefiningOp<nn::AddOp>()) {
    for (unsigned side : {1, 0}) {
      Operation *first = freshSum(inner.getOperand(side));
      if (!first || first->getName() != second->getName() ||
          first->getAttrDictionary() != second->getAttrDictionary())
        continue;
      nn::MathBuilder b(outer);
      b.follow(second);
      auto both = b.create<nn::AddOp>(outer.getType(), first->getOperand(0),
                                      second->getOperand(0));
      setLayouts(both, layoutsAttrName, layoutOf(first->getOperand(0)));
      second->moveBefore(outer);
      second->setOperand(0, both);
      inner.replaceAllUsesWith(inner.getOperand(1 - side));
      inner.erase();
      first->erase();
      return;
    }
  }
}

/// Whether an earlier run of this pass, along the same axis, made the
/// operation.
static bool changesLayout(Operation *op) {
  auto axis = op->getAttrOfType<StringAttr>("axis");
  return axis && !(layoutOf(op->getOperand(0)).along(axis).isReplicated() &&
                   layoutOf(op->getResult(0)).along(axis).isReplicated());
}

static LogicalResult insertCollectives(ModelOp model) {
  if (!model.getMesh())
    return success();
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    Resharder resharder(function);
    auto ops = llvm::to_vector(llvm::make_pointer_range(function.getOps()));
    for (Operation *op : ops) {
      if (changesLayout(op))
        continue;
      for (OpOperand &operand : op->getOpOperands())
        if (failed(resharder.provide(operand, model.getMeshAttr().getAxes())))
          return failure();
      op->removeDiscardableAttr(needsAttrName);
    }
    for (nn::AddOp add : llvm::to_vector(function.getOps<nn::AddOp>()))
      mergeSums(add);
  }
  return success();
}

namespace {
struct InsertCollectives : impl::InsertCollectivesBase<InsertCollectives> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(),
                              {Form::Global, Form::Source, Form::Local},
                              insertCollectives)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
