// Changes every shape to that of one device, along the axis that has layouts.

#include "Parts.h"
#include "epl/Dialect/EPL/Context.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_LOCALIZE
#include "epl/Transforms/Passes.h.inc"

namespace {

/// How a value lay before its type shrank.
struct Whole {
  bool isUneven(int64_t devices) const {
    return placement.isSplit() && size % devices != 0;
  }

  Placement placement;
  /// Of the dimension that is split.
  int64_t size = 0;
};

class Localizer {
public:
  Localizer(ModelOp model, StringAttr axis) : symbols(model), axis(axis) {}

  void localize(FunctionOp function) {
    auto ops = llvm::to_vector(llvm::make_pointer_range(function.getOps()));
    // Mending an operation may replace its result, so all are looked at first.
    SmallVector<SmallVector<Whole, 4>> wholes;
    for (Operation *op : ops) {
      SmallVector<Whole, 4> &own = wholes.emplace_back();
      for (Value tensor : llvm::concat<Value>(
               op->getOperands(), SmallVector<Value>(op->getResults()))) {
        Placement placement = layoutOf(tensor).along(axis);
        own.push_back({placement, placement.isSplit()
                                      ? nn::shapeOf(tensor)[placement.dim]
                                      : 0});
      }
    }
    for (auto [op, own] : llvm::zip(ops, wholes))
      localize(op, ArrayRef(own).take_front(op->getNumOperands()),
               ArrayRef(own).take_back(op->getNumResults()));
  }

private:
  static RankedTensorType resized(Value tensor, int64_t dim, int64_t size) {
    nn::Shape shape(nn::shapeOf(tensor));
    shape[dim] = size;
    return nn::typeOf(tensor).clone(shape);
  }

  void localize(Operation *op, ArrayRef<Whole> operands,
                ArrayRef<Whole> results) {
    int64_t devices = axisSizeAt(op, axis);
    op->removeDiscardableAttr(layoutsAttrName);
    for (auto [result, whole] : llvm::zip(op->getResults(), results))
      if (whole.placement.isSplit())
        result.setType(resized(result, whole.placement.dim,
                               llvm::divideCeilSigned(whole.size, devices)));
    if (results.empty())
      return;

    Whole from = operands.empty() ? Whole() : operands[0], to = results[0];
    nn::MathBuilder b(op);
    if (auto read = dyn_cast<ReadOp>(op); read && to.placement.isSplit()) {
      auto parameter = symbols.lookup<ParameterOp>(read.getParameter());
      parameter.setType(read.getType());
      if (axis == expertAxis)
        parameter->setDiscardableAttr(byExpertAttrName, b.getUnitAttr());
      else
        parameter.setShard(
            ArrayRef<int64_t>{to.placement.dim, to.placement.groups, to.size});
    }
    if (op->getAttr("axis") == axis)
      return padReshard(b, op, from, to, devices);
    if (to.placement.isSplit())
      divideGroups(op, to.placement, devices);
    auto math = dyn_cast<nn::MathOpInterface>(op);
    if (!math)
      return;
    // A gather never reads the padding of its table.
    if (to.placement.isPartial() && !isa<nn::GatherOp>(op))
      for (auto [operand, whole] : llvm::zip(op->getOpOperands(), operands))
        if (whole.isUneven(devices))
          operand.set(maskExcess(b, operand.get(), axis, whole.placement.dim,
                                 whole.size,
                                 reductionOf(to.placement.combiner)));
    Whole divided = to.placement.isSplit() ? to : from;
    auto dimOf = [](Whole whole) {
      return whole.placement.isSplit() ? whole.placement.dim : -1;
    };
    if (divided.placement.isSplit())
      math.adaptToPart(b, {dimOf(from), dimOf(to), divided.placement.groups,
                           devices, divided.size,
                           [&] { return rankAlong(b, axis); }});
  }

  /// A reshard along an earlier axis has fewer groups if this one divides them,
  /// as micro-batches do the examples of a split sequence.
  static void divideGroups(Operation *op, Placement split, int64_t devices) {
    if (!isa<ShardOp, AllGatherOp, ReduceScatterOp, AllToAllOp>(op))
      return;
    for (auto [dimName, groupsName] :
         {std::pair("dim", "groups"), std::pair("toDim", "toGroups")}) {
      auto dim = op->getAttrOfType<IntegerAttr>(dimName);
      auto groups = op->getAttrOfType<IntegerAttr>(groupsName);
      if (dim && groups && dim.getInt() == split.dim &&
          split.groups < groups.getInt())
        op->setAttr(groupsName, IntegerAttr::get(groups.getType(),
                                                 groups.getInt() / devices));
    }
  }

  /// Collectives move equal parts, so an uneven whole is padded on its way.
  static void padReshard(nn::MathBuilder &b, Operation *op, Whole from,
                         Whole to, int64_t devices) {
    Value input = op->getOperand(0), result = op->getResult(0);
    nn::Shape starts(nn::rankOf(input), 0), steps(nn::rankOf(input), 1);
    auto padded = [&](Value tensor, Whole whole) {
      return resized(tensor, whole.placement.dim,
                     llvm::divideCeilSigned(whole.size, devices) * devices);
    };
    if (to.isUneven(devices))
      op->setOperand(
          0, b.create<nn::PadOp>(padded(input, to), input, starts, steps));
    if (!from.isUneven(devices))
      return;
    b.setInsertionPointAfter(op);
    auto trimmed =
        b.create<nn::SliceOp>(result.getType(), result, starts, steps);
    result.setType(padded(result, from));
    result.replaceAllUsesExcept(trimmed, trimmed);
  }

  SymbolTable symbols;
  StringAttr axis;
};

} // namespace

static LogicalResult localize(ModelOp model) {
  auto lacks = [](Operation *op, StringRef pass) {
    return emitError(op->getLoc()) << "run --" << pass << " first";
  };
  if (!model.getMesh())
    return lacks(model, "epl-configure");
  llvm::SetVector<StringAttr> axes;
  for (FunctionOp function : model.getOps<FunctionOp>()) {
    for (Operation &op : function.getOps()) {
      if (op.hasAttr(needsAttrName))
        return lacks(&op, "epl-insert-collectives");
      if (isa<InputOp>(op) && model.getForm() != Form::Local &&
          countBatchShards(model) > 1 && !op.hasAttr(layoutsAttrName))
        return lacks(&op, "epl-propagate-layouts");
      for (Value result : op.getResults())
        axes.insert_range(layoutOf(result).getAxes());
    }
  }
  if (axes.size() > 1)
    return emitError(model.getLoc(),
                     "the model has layouts along several axes; localise each "
                     "before propagating the next");
  for (StringAttr axis : axes)
    for (FunctionOp function : model.getOps<FunctionOp>())
      Localizer(model, axis).localize(function);
  model.setForm(Form::Local);
  return success();
}

namespace {
struct Localize : impl::LocalizeBase<Localize> {
  void runOnOperation() override {
    if (failed(transformModel(getOperation(), getArgument(),
                              {Form::Global, Form::Local}, localize)))
      signalPassFailure();
  }
};
} // namespace

} // namespace epl
