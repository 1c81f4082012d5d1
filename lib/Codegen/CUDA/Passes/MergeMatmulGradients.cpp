// The backward pass of attention's merged projections. Attention's gradient
// writes its three results side by side, so one matmul gives the input's
// gradient, one the weights' gradients, and one sum the biases'.

#include "../../Tensor/Patterns.h"
#include "epl/Codegen/Passes.h"

using namespace mlir;

namespace epl {

#define GEN_PASS_DEF_MERGEMATMULGRADIENTS
#include "epl/Codegen/Passes.h.inc"

namespace codegen {
namespace {

/// One projection's term in the gradient of the input.
struct InputGradient {
  static std::optional<InputGradient> match(Value term) {
    Value rounded = widenedFrom(term), product = rounded ? rounded : term;
    auto matmul = product.getDefiningOp<nn::ContractOp>();
    if (!matmul || !term.hasOneUse() || !product.hasOneUse())
      return std::nullopt;
    auto weight = matmul.getRhs().getDefiningOp<nn::SliceOp>();
    auto [lhs, rhs, result] = matmul.getLetters();
    if (!weight || rhs.size() != 2 || !rhs.contains(lhs.back()) ||
        result.contains(lhs.back()) || lhs.drop_back() != result.drop_back())
      return std::nullopt;
    Value source = matmul.getLhs();
    while (isa<nn::ReshapeOp, nn::TransposeOp>(source.getDefiningOp()))
      source = source.getDefiningOp()->getOperand(0);
    if (!source.getDefiningOp<nn::AttentionGradOp>())
      return std::nullopt;
    return InputGradient{matmul, weight, source.getDefiningOp(),
                         static_cast<int64_t>(rhs.find(lhs.back()))};
  }

  int64_t start() { return weight.getStarts()[summedDim]; }

  nn::ContractOp matmul;
  nn::SliceOp weight;
  Operation *attention;
  /// Of the weight.
  int64_t summedDim;
};

/// The terms of a tree of additions.
struct Terms {
  explicit Terms(nn::AddOp sum) {
    SmallVector<Value> pending(sum->getOperands());
    while (!pending.empty()) {
      Value term = pending.pop_back_val();
      std::optional<InputGradient> found = InputGradient::match(term);
      if (auto inner = term.getDefiningOp<nn::AddOp>();
          inner && term.hasOneUse())
        llvm::append_range(pending, inner->getOperands());
      else if (found && (projections.empty() ||
                         found->attention == projections.front().attention))
        projections.push_back(*found);
      else
        others.push_back(term);
    }
    llvm::sort(projections, [](InputGradient a, InputGradient b) {
      return a.start() < b.start();
    });
  }

  bool coverOneWeight() const {
    if (projections.empty())
      return false;
    InputGradient first = projections.front();
    Value joined = first.weight.getInput();
    int64_t end = 0, count = 0;
    for (InputGradient term : projections) {
      if (term.start() != end || term.weight.getInput() != joined ||
          term.matmul.getEquation() != first.matmul.getEquation() ||
          llvm::count(term.weight.getSteps(), 1) != 2)
        return false;
      end += nn::shapeOf(term.weight)[term.summedDim];
      count += nn::countOf(term.weight);
    }
    return count == nn::countOf(joined);
  }

  /// Those of one attention, in the order of their joined weight.
  SmallVector<InputGradient> projections;
  /// Such as a residual's gradient.
  SmallVector<Value> others;
};

/// Moves the reshapes and transposes that lead to `part` up to their source.
void hoistViews(Value part) {
  Operation *view = part.getDefiningOp();
  if (!isa<nn::ReshapeOp, nn::TransposeOp>(view))
    return;
  hoistViews(view->getOperand(0));
  view->moveAfter(view->getOperand(0).getDefiningOp());
}

/// The matmul that makes a weight's gradient from `part`, unless that gradient
/// is added to a running sum, which a slice of a matmul's result cannot be.
nn::ContractOp weightGradientOf(Value part) {
  for (Operation *user : part.getUsers()) {
    auto matmul = dyn_cast<nn::ContractOp>(user);
    if (!matmul || matmul.getRhs() != part || matmul.getLhs() == part)
      continue;
    auto [lhs, rhs, result] = matmul.getLetters();
    if (!lhs.contains(rhs.back()) && result.contains(rhs.back()) &&
        llvm::none_of(matmul->getUsers(), llvm::IsaPred<AccumulateOp>))
      return matmul;
  }
  return {};
}

/// The sum of `part` over all but its last dimension.
nn::ReduceOp biasGradientOf(Value part) {
  for (Operation *widening : part.getUsers())
    if (isa<nn::CastOp>(widening))
      for (Operation *user : widening->getUsers())
        if (auto sum = dyn_cast<nn::ReduceOp>(user);
            sum && sum.getKind() == nn::Reduction::Sum &&
            sum.getAxes() ==
                ArrayRef(nn::otherDims(nn::rankOf(part), nn::rankOf(part) - 1)))
          return sum;
  return {};
}

/// The first of the operations, if none is null and all are in one section.
template <typename Op>
Op firstOf(const SmallVector<Op> &ops) {
  if (llvm::is_contained(ops, Op()))
    return {};
  Op first =
      *llvm::min_element(ops, [](Op a, Op b) { return a->isBeforeInBlock(b); });
  return llvm::all_of(ops, [&](Op op) { return followsInSection(first, op); })
             ? first
             : Op();
}

template <typename Op>
SmallVector<Value> resultsOf(const SmallVector<Op> &ops) {
  return llvm::map_to_vector(ops, [](Op op) -> Value { return op; });
}

void mergeWeightGradients(ArrayRef<Value> parts, Value whole) {
  SmallVector<nn::ContractOp> matmuls(llvm::map_range(parts, weightGradientOf));
  nn::ContractOp first = firstOf(matmuls);
  if (!first || llvm::any_of(matmuls, [&](nn::ContractOp matmul) {
        return matmul.getLhs() != first.getLhs() ||
               matmul.getEquation() != first.getEquation() ||
               nn::elementTypeOf(matmul) != nn::elementTypeOf(first);
      }))
    return;
  auto [lhs, rhs, result] = first.getLetters();
  auto dim = static_cast<int64_t>(result.find(rhs.back()));
  nn::Shape shape(nn::shapeOf(first));
  shape[dim] = nn::shapeOf(whole).back();
  nn::MathBuilder b(first);
  replaceBySlices(b, resultsOf(matmuls),
                  b.create<nn::ContractOp>(first.getType().clone(shape),
                                           first.getEquation(), first.getLhs(),
                                           whole),
                  dim);
}

void mergeBiasGradients(ArrayRef<Value> parts, Value whole) {
  SmallVector<nn::ReduceOp> sums(llvm::map_range(parts, biasGradientOf));
  if (nn::ReduceOp first = firstOf(sums)) {
    nn::MathBuilder b(first);
    replaceBySlices(
        b, resultsOf(sums),
        b.sum(b.cast(whole, nn::elementTypeOf(first)), first.getAxes()), 0);
  }
}

void mergeGradients(nn::AddOp sum) {
  Terms terms(sum);
  if (!terms.coverOneWeight())
    return;
  InputGradient first = terms.projections.front();
  if (!followsInSection(first.attention, sum))
    return;
  SmallVector<Value> parts;
  for (InputGradient term : terms.projections)
    hoistViews(parts.emplace_back(term.matmul.getLhs()));
  Value weight = first.weight.getInput();
  nn::Shape shape(nn::shapeOf(parts.front()));
  shape.back() = nn::shapeOf(weight)[first.summedDim];
  Value last = *llvm::max_element(parts, [](Value a, Value b) {
    return a.getDefiningOp()->isBeforeInBlock(b.getDefiningOp());
  });
  Value whole = nn::BuilderAfter(last).create<nn::ConcatOp>(
      nn::typeOf(last).clone(shape), parts, std::ssize(shape) - 1);

  mergeWeightGradients(parts, whole);
  mergeBiasGradients(parts, whole);
  nn::MathBuilder b(sum);
  b.setLoc(first.matmul.getLoc());
  Value product = b.create<nn::ContractOp>(
      first.matmul.getType(), first.matmul.getEquation(), whole, weight);
  Value total = b.cast(product, nn::elementTypeOf(sum));
  for (Value other : terms.others)
    total = b.add(other, total);
  sum.replaceAllUsesWith(total);
}

struct MergeMatmulGradients
    : impl::MergeMatmulGradientsBase<MergeMatmulGradients> {
  void runOnOperation() override {
    rewriteFunctions(getOperation(), [](FunctionOp function) {
      llvm::for_each(llvm::to_vector(function.getOps<nn::AddOp>()),
                     mergeGradients);
    });
  }
};

} // namespace
} // namespace codegen
} // namespace epl
