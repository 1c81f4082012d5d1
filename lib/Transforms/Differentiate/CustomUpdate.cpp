// Moves an `epl.update` into the training function. Work on a weight runs where
// the weight lies, and work that several weights share is repeated for each
// place.

#include "Differentiate.h"
#include "Hooks.h"

using namespace mlir;

namespace epl {
namespace {

class UpdateInliner {
public:
  UpdateInliner(FunctionOp train, SymbolTable &symbols,
                ArrayRef<WeightGradient> complete, Hooks &hooks,
                Value skippedSteps)
      : symbols(symbols), hooks(hooks), skippedSteps(skippedSteps),
        b(&train.getBody()->back()), fallback(complete.front().weight) {
    b.setInsertionPointToEnd(train.getBody());
    for (ReadOp read : train.getOps<ReadOp>())
      reads.try_emplace(read.getParameterAttr(), read);
    for (auto [weight, gradient] : complete)
      gradients[weight.getParameterAttr()] = gradient;
  }

  void append(UpdateOp update) {
    // State lies where its new value is computed, and draws its readers there.
    findHomes(update);
    for (WriteOp write : update.getOps<WriteOp>())
      if (Operation *home = homes.lookup(write.getValue().getDefiningOp()))
        stateHomes.try_emplace(write.getParameterAttr(), home);
    findHomes(update);

    for (Operation &op : update.getOps()) {
      if (auto write = dyn_cast<WriteOp>(op))
        appendWrite(write);
      else if (Operation *home = homes.lookup(&op);
               home && op.getNumOperands() > 0)
        valueAt(op.getResult(0), home);
    }
  }

private:
  static Attribute placeAt(Operation *home) {
    return home->getDiscardableAttr(nn::placeAttrName);
  }

  /// The operation of the training function that marks a parameter's place.
  Operation *homeOf(Attribute parameter) const {
    if (ReadOp read = reads.lookup(parameter))
      return read;
    return stateHomes.lookup(parameter);
  }

  /// A scalar draws no tensor after it, since the scalar is cheaper to send.
  void findHomes(UpdateOp update) {
    for (Operation &op : update.getOps()) {
      if (isa<ReadOp, ReadGradientOp, WriteOp>(op)) {
        homes[&op] = homeOf(op.getAttr("parameter"));
        continue;
      }
      int64_t largest = nn::rankOf(op.getResult(0)) == 0 ? 0 : 1;
      for (Value operand : op.getOperands()) {
        Operation *home = homes.lookup(operand.getDefiningOp());
        if (home && nn::countOf(operand) > largest) {
          largest = nn::countOf(operand);
          homes[&op] = home;
        }
      }
    }
  }

  /// The one read of a parameter. One without a home gets that of this user.
  ReadOp readOf(FlatSymbolRefAttr name, Operation *user) {
    if (ReadOp read = reads.lookup(name))
      return read;
    Operation *home = homeOf(name) ? homeOf(name) : user;
    auto parameter = symbols.lookup<ParameterOp>(name.getAttr());
    parameter.setStage(stageOf(home));
    b.setPlace(placeAt(home));
    return reads[name] = b.create<ReadOp>(parameter.getType(), name);
  }

  Value valueAt(Value value, Operation *user) {
    Operation *op = value.getDefiningOp();
    if (auto read = dyn_cast<ReadOp>(op))
      return hooks.startOf(readOf(read.getParameterAttr(), user));
    Operation *home = homes.lookup(op) ? homes.lookup(op) : user;
    if (Value known = copies.lookup({value, placeAt(home)}))
      return known;

    SmallVector<Value> operands = llvm::map_to_vector(
        op->getOperands(), [&](Value each) { return valueAt(each, home); });
    b.setPlace(placeAt(home));
    b.setLoc(op->getLoc());
    for (auto [result, made] : llvm::zip(op->getResults(), copy(op, operands)))
      copies[{result, placeAt(home)}] = made;
    return copies.lookup({value, placeAt(home)});
  }

  SmallVector<Value> copy(Operation *op, ValueRange operands) {
    if (auto read = dyn_cast<ReadGradientOp>(op)) {
      Value gradient = gradients.lookup(read.getParameterAttr());
      return {gradient ? gradient : b.constant(read.getType(), 0)};
    }
    Operation *clone = b.clone(*op);
    clone->setOperands(operands);
    auto value = dyn_cast<RunValueOp>(clone);
    if (value && value.getKind() == RunValue::Step && skippedSteps)
      return {b.sub(value.getResult(), skippedSteps)};
    return clone->getResults();
  }

  void appendWrite(WriteOp write) {
    b.setLoc(write.getLoc());
    // Even state that nothing reads gets a read, which gives it a stage.
    ReadOp home = readOf(write.getParameterAttr(), fallback);
    Value value = valueAt(write.getValue(), home);
    b.setPlace(placeAt(home));
    b.create<WriteOp>(write.getParameterAttr(), value);
  }

  SymbolTable &symbols;
  Hooks &hooks;
  Value skippedSteps;
  nn::MathBuilder b;
  Operation *fallback;
  DenseMap<Attribute, ReadOp> reads;
  DenseMap<Attribute, Value> gradients;
  DenseMap<Attribute, Operation *> stateHomes;
  DenseMap<Operation *, Operation *> homes;
  DenseMap<std::pair<Value, Attribute>, Value> copies;
};

} // namespace

LogicalResult appendCustomUpdate(FunctionOp function, SymbolTable &symbols,
                                 function_ref<bool(StringRef)> isCustom,
                                 ArrayRef<WeightGradient> gradients,
                                 Hooks &hooks, Value skippedSteps) {
  auto updates = function.getParentOp().getOps<UpdateOp>();
  if (updates.empty())
    return success();
  UpdateOp update = *updates.begin();
  for (WriteOp write : update.getOps<WriteOp>())
    if (!isCustom(write.getParameter()) &&
        symbols.lookup<ParameterOp>(write.getParameter()).getRole() !=
            Role::Optimizer)
      return emitError(write.getLoc())
             << "the update writes '" << write.getParameter()
             << "', which is neither optimizer state nor in a custom group";
  DenseSet<Attribute> written;
  for (WriteOp write : function.getOps<WriteOp>())
    if (Hooks::phaseOf(write).empty())
      written.insert(write.getParameterAttr());
  for (WriteOp write : update.getOps<WriteOp>())
    if (written.contains(write.getParameterAttr()))
      return emitError(write.getLoc())
             << "the update writes '" << write.getParameter()
             << "', which the training function also writes";
  UpdateInliner(function, symbols, gradients, hooks, skippedSteps)
      .append(update);
  update.erase();
  return success();
}

} // namespace epl
