// Gives matmuls the epilogues that measured well on an H100, and turns 1 x 1
// convolutions into matmuls.

#include "../../Tensor/Images.h"
#include "../../Tensor/Patterns.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_SELECTLIBRARYCALLS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

using fused::Epilogue;

//===----------------------------------------------------------------------===//
// Pointwise convolutions
//===----------------------------------------------------------------------===//

template <typename Op>
void selectMatmul(Op op) {
  constexpr bool givesFilter = std::is_same_v<Op, nn::ConvFilterGradOp>;
  ArrayRef<int64_t> filter =
      nn::shapeOf(givesFilter ? op.getResult() : op.getRhs());
  auto areAll = [](ArrayRef<int64_t> numbers, int64_t value) {
    return llvm::count(numbers, value) == std::ssize(numbers);
  };
  if (op.getGroups() != 1 || !areAll(filter.drop_front(2), 1) ||
      !areAll(op.getStrides(), 1) || !areAll(op.getLow(), 0) ||
      !areAll(op.getHigh(), 0))
    return;
  std::string pixels = std::string("xyz").substr(0, filter.size() - 2);
  std::string input = "nc" + pixels, output = "no" + pixels;
  std::string equation = givesFilter ? output + "," + input + "->oc"
                         : std::is_same_v<Op, nn::ConvOp>
                             ? input + ",oc->" + output
                             : output + ",oc->" + input;
  nn::MathBuilder b(op);
  auto matmul =
      givesFilter
          ? b.create<nn::ContractOp>(op.getType().clone(filter.take_front(2)),
                                     equation, op.getRhs(), op.getLhs())
          : b.create<nn::ContractOp>(
                op.getType(), equation, op.getLhs(),
                b.reshape(op.getRhs(), filter.take_front(2)));
  matmul->setDiscardableAttr(pointwiseAttrName, b.getUnitAttr());
  op.replaceAllUsesWith(b.reshape(matmul, nn::shapeOf(op)));
}

//===----------------------------------------------------------------------===//
// Recognising GELU
//===----------------------------------------------------------------------===//

// Models spell GELU out in many ways, and differentiation in more. So a formula
// is recognised by its values. It has no branches, and two such formulas that
// agree at many points are the same.

/// The value of a smooth formula for these leaves, or NaN if it has others.
double evaluate(Value value, DenseMap<Value, double> &known) {
  constexpr size_t maxOperations = 64;
  if (auto found = known.find(value); found != known.end())
    return found->second;
  if (std::optional<double> constant = nn::splatValue(value))
    return *constant;
  if (known.size() > maxOperations)
    return NAN;
  known[value] = NAN;
  Operation *op = value.getDefiningOp();
  auto at = [&](unsigned operand) {
    return evaluate(op->getOperand(operand), known);
  };
  double result =
      llvm::TypeSwitch<Operation *, double>(op)
          .Case<nn::ReshapeOp>([&](auto) { return at(0); })
          .Case<nn::AddOp>([&](auto) { return at(0) + at(1); })
          .Case<nn::SubOp>([&](auto) { return at(0) - at(1); })
          .Case<nn::MulOp>([&](auto) { return at(0) * at(1); })
          .Case<nn::DivOp>([&](auto) { return at(0) / at(1); })
          .Case<nn::NegOp>([&](auto) { return -at(0); })
          .Case<nn::PowOp>([&](auto) { return std::pow(at(0), at(1)); })
          .Case<nn::TanhOp>([&](auto) { return std::tanh(at(0)); })
          .Default(double{NAN});
  return known[value] = result;
}

/// Whether `result` is the tanh GELU of `x`, or with a `gradient`, that times
/// the GELU's slope.
bool isGelu(Value result, Value x, Value gradient = {}) {
  constexpr double slope = 0.7978845608028654, cubic = 0.044715;
  for (double point :
       {-9.0, -3.1, -1.7, -0.6, -0.1, 0.3, 0.9, 1.4, 2.6, 11.0}) {
    double step = std::tanh(slope * (point + cubic * point * point * point));
    double expected = point * (1 + step) / 2;
    DenseMap<Value, double> known{{x, point}};
    if (gradient) {
      known[gradient] = std::sin(3 * point) * 2;
      expected = known[gradient] *
                 (1 + step +
                  point * (1 - step * step) * slope *
                      (1 + 3 * cubic * point * point)) /
                 2;
    }
    if (!(std::abs(evaluate(result, known) - expected) < 1e-5))
      return false;
  }
  return true;
}

/// The nearest values behind a formula's elementwise operations that pass
/// `isLeaf`.
SmallVector<Value> leavesOf(Value result, function_ref<bool(Value)> isLeaf) {
  constexpr size_t maxValues = 96;
  llvm::SetVector<Value> reached;
  reached.insert(result);
  SmallVector<Value> leaves;
  for (size_t next = 0; next < std::min(reached.size(), maxValues); ++next) {
    Operation *op = reached[next].getDefiningOp();
    if (isLeaf(reached[next]))
      leaves.push_back(reached[next]);
    else if (isa<nn::ReshapeOp>(op) ||
             (op->hasTrait<nn::PerElement>() && !isa<nn::CastOp>(op)))
      reached.insert_range(op->getOperands());
  }
  return leaves;
}

//===----------------------------------------------------------------------===//
// Epilogues
//===----------------------------------------------------------------------===//

/// The 16-bit matmul that is made only to give this f32 value, if its result is
/// one row-major matrix of aligned sizes.
nn::ContractOp matmulBehind(Value value) {
  while (isa<nn::ReshapeOp>(value.getDefiningOp()) || widenedFrom(value)) {
    value = value.getDefiningOp()->getOperand(0);
    if (!value.hasOneUse())
      return {};
  }
  auto matmul = value.getDefiningOp<nn::ContractOp>();
  if (!matmul || !nn::isLowPrecision(matmul) || nn::rankOf(matmul) < 2)
    return {};
  auto [lhs, rhs, result] = matmul.getLetters();
  bool isPlain = rhs.size() == 2 && rhs.contains(result.back()) &&
                 rhs.contains(lhs.back()) &&
                 lhs.drop_back() == result.drop_back() &&
                 lhs.back() != result.back();
  return isPlain && nn::shapeOf(matmul.getRhs())[0] % 8 == 0 &&
                 nn::shapeOf(matmul.getRhs())[1] % 8 == 0
             ? matmul
             : nn::ContractOp();
}

/// A matmul's result in f32, with or without a bias.
struct Linear {
  static std::optional<Linear> match(Value value) {
    if (widenedFrom(value))
      if (nn::ContractOp matmul = matmulBehind(value))
        return Linear{matmul};
    auto sum = value.getDefiningOp<nn::AddOp>();
    for (unsigned side = 0; sum && side < 2; ++side) {
      Value term = sum->getOperand(side);
      auto bias = sum->getOperand(1 - side).getDefiningOp<nn::BroadcastOp>();
      nn::ContractOp matmul =
          term.hasOneUse() ? matmulBehind(term) : nn::ContractOp();
      if (matmul && bias && bias.getDims() == ArrayRef(nn::rankOf(sum) - 1) &&
          nn::shapeOf(sum).back() == nn::shapeOf(matmul).back())
        return Linear{matmul, bias.getInput()};
    }
    return std::nullopt;
  }

  nn::ContractOp matmul;
  Value bias;
};

class EpilogueSelector {
public:
  /// Fuses what lies between a matmul and a rounding of its result.
  void select(Operation *rounding) {
    Value result = skipReshapes(rounding->getOperand(0));
    if (auto relu = result.getDefiningOp<nn::ReluOp>()) {
      Value input = skipReshapes(relu.getInput());
      if (isOnlyFor(input, relu) && isOnlyFor(result, rounding))
        fuse(input, Epilogue::Relu, result, rounding);
      return;
    }
    SmallVector<Value> leaves = leavesOf(result, [&](Value value) {
      return saved.contains(value) || Linear::match(value).has_value();
    });
    if (leaves.size() == 1 && leaves[0] == result) {
      if (result.getDefiningOp<nn::AddOp>() && isOnlyFor(result, rounding))
        fuse(result, Epilogue::None, result, rounding);
    } else if (leaves.size() == 1) {
      if (isOnlyFor(result, rounding) && isGelu(result, leaves[0]))
        fuse(leaves[0], Epilogue::Gelu, result, rounding);
    } else if (leaves.size() == 2) {
      if (saved.contains(leaves[0]))
        std::swap(leaves[0], leaves[1]);
      if (saved.contains(leaves[1]) && widenedFrom(leaves[0]) &&
          isGelu(result, leaves[1], leaves[0]))
        fuse(leaves[0], Epilogue::GeluGrad, result, rounding,
             saved.lookup(leaves[1]));
    }
  }

private:
  /// Whether nothing but `user` reads the value, through any reshapes.
  static bool isOnlyFor(Value value, Operation *user) {
    return llvm::all_of(value.getUsers(), [&](Operation *each) {
      return each == user ||
             (isa<nn::ReshapeOp>(each) && isOnlyFor(each->getResult(0), user));
    });
  }

  /// The new matmul stands where `input` is made. It gives `result`, rounded.
  void fuse(Value input, Epilogue epilogue, Value result, Operation *rounding,
            Value preactivation = {}) {
    std::optional<Linear> linear = Linear::match(input);
    if (!linear || !followsInSection(linear->matmul, input.getDefiningOp()))
      return;
    nn::ContractOp matmul = linear->matmul;
    RankedTensorType type = matmul.getType();
    if (preactivation &&
        (preactivation.getType() != type ||
         !preactivation.getDefiningOp()->isBeforeInBlock(matmul)))
      return;
    // The bias is rounded, as autocast rounds it.
    Value bias = linear->bias ? nn::BuilderAfter(linear->bias)
                                    .cast(linear->bias, type.getElementType())
                              : Value();
    nn::BuilderAfter b(input);
    b.setLoc(matmul.getLoc());
    bool saves = epilogue == Epilogue::Gelu;
    auto call = b.create<fused::MatmulOp>(
        type, saves ? type : Type(), matmul.getEquation(), matmul.getLhs(),
        matmul.getRhs(), bias, preactivation, epilogue);
    auto replace = [&](Value old, Value rounded) {
      Value widened =
          b.cast(b.reshape(rounded, nn::shapeOf(old)), b.getF32Type());
      old.replaceAllUsesWith(widened);
      return widened;
    };
    rounding->getResult(0).replaceAllUsesWith(
        b.reshape(call.getResult(), nn::shapeOf(rounding->getResult(0))));
    replace(result, call.getResult());
    if (saves)
      saved[replace(input, call.getSaved())] = call.getSaved();
  }

  /// By its f32 form, each input of a GELU that a matmul has kept.
  DenseMap<Value, Value> saved;
};

/// Where no backward pass reads a GELU's input, the matmul need not keep it.
void dropUnusedPreactivation(fused::MatmulOp op) {
  if (!op.getSaved() || !op.getSaved().use_empty())
    return;
  auto lean = nn::MathBuilder(op).create<fused::MatmulOp>(
      op.getResult().getType(), Type(), op.getEquation(), op.getLhs(),
      op.getRhs(), op.getBias(), Value(), op.getEpilogue());
  op.getResult().replaceAllUsesWith(lean.getResult());
}

void selectLibraryCalls(FunctionOp function) {
  EpilogueSelector epilogues;
  for (Operation *op : opsOf(function)) {
    llvm::TypeSwitch<Operation *>(op)
        .Case<nn::ConvOp, nn::ConvInputGradOp, nn::ConvFilterGradOp>(
            [](auto convolution) { selectMatmul(convolution); });
    if (isRounding(op))
      epilogues.select(op);
  }
  eraseUnused(function);
  llvm::for_each(function.getOps<fused::MatmulOp>(), dropUnusedPreactivation);
}

struct SelectLibraryCalls : impl::SelectLibraryCallsBase<SelectLibraryCalls> {
  void runOnOperation() override {
    rewriteFunctions(getOperation(), selectLibraryCalls);
  }
};

} // namespace
} // namespace codegen
} // namespace epl
