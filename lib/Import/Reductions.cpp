// Reductions, running sums and the search for extremes.

#include "Converter.h"

#include <cmath>

namespace epl::onnx {
namespace {

using enum Reduction;

/// Reduces over the axes, and keeps them.
using Reducer = std::function<Tensor(Tensor, Dims)>;

auto reductionRule(const Reducer &reducer) {
  return [reducer](const Call &call) {
    Tensor x = call[0];
    // The axes moved from an attribute to an input, at different opsets.
    Shape axes = call.integers("axes", call.knownIntegers(1));
    if (axes.empty() && call.integer("noop_with_empty_axes", 0) == 0)
      axes = nn::otherDims(x.rank(), {});
    for (int64_t &axis : axes)
      axis = x.axis(axis);
    llvm::sort(axes);
    Tensor result = reducer(x, axes);
    return call.integer("keepdims", 1) != 0
               ? result
               : reshape(result, nn::withoutAxes(x.shape(), axes));
  };
}

Reducer plain(Reduction kind) {
  return [kind](Tensor x, Dims axes) { return reduce(kind, x, axes, true); };
}

Tensor sum(Tensor x, Dims axes) { return reduce(Sum, x, axes, true); }

/// Its gradient at 0 is 0.
Tensor euclidean(Tensor x, Dims axes) {
  Tensor squares = sum(x * x, axes);
  Tensor zero = compare(Predicate::EQ, squares, 0);
  return select(zero, 0, unary<nn::SqrtOp>(select(zero, 1, squares)));
}

Tensor logSumExp(Tensor x, Dims axes) {
  Tensor shift = reduce(Max, unary<nn::DetachOp>(x), axes, true);
  shift = select(compare(Predicate::LT, unary<nn::AbsOp>(shift), HUGE_VAL),
                 shift, 0);
  return unary<nn::LogOp>(sum(unary<nn::ExpOp>(x - shift), axes)) + shift;
}

/// By halving; logarithms would fail at zeros.
Tensor multiplyAll(Tensor x, Dims axes) {
  for (int64_t axis : axes)
    for (int64_t half = 0; (half = x.size(axis) / 2) > 0;)
      x = concat({slice(x, axis, 0, half) * slice(x, axis, half, half),
                  slice(x, axis, 2 * half, x.size(axis) % 2)},
                 axis);
  return x;
}

/// The first largest entry along an axis, which stays with size 1.
Tensor firstLargest(Tensor x, int64_t axis) {
  Tensor place = x.emitter->make<nn::ArgMaxOp>(resized(x.shape(), axis, {}),
                                               Element::I64, x.value, axis);
  return reshape(place, resized(x.shape(), axis, 1));
}

Tensor inReverseOrder(Tensor x) {
  return x.isFloat() ? -x : unary<nn::NotOp>(x);
}

Results findExtreme(const Call &call, Tensor x) {
  int64_t axis = x.axis(call.integer("axis", 0)), last = x.size(axis) - 1;
  Tensor place =
      call.integer("select_last_index", 0) != 0
          ? static_cast<double>(last) -
                firstLargest(slice(x, axis, last, last + 1, -1), axis)
          : firstLargest(x, axis);
  return call.integer("keepdims", 1) != 0
             ? place
             : reshape(place, resized(x.shape(), axis, {}));
}

/// A pass for each entry taken.
Results topK(const Call &call) {
  Tensor x =
      call.integer("largest", 1) != 0 ? call[0] : inReverseOrder(call[0]);
  int64_t axis = x.axis(call.integer("axis", -1));
  int64_t count = call.knownInteger(1, 0);
  if (count < 1 || count > std::min<int64_t>(x.size(axis), 1024))
    fail("it can take from 1 to 1024 of the ", x.size(axis), " entries, not ",
         count);
  Tensor places = call.emitter.range(x.size(axis), axis, x.rank());
  Tensor isFree = call.emitter.filled(1, Element::Bool);
  std::vector<Tensor> chosen;
  while (std::ssize(chosen) < count) {
    Tensor left = select(isFree, x, -HUGE_VAL);
    Tensor isBest = binary<nn::AndOp>(
        isFree, compare(Predicate::EQ, left, reduce(Max, left, axis, true)));
    chosen.push_back(firstLargest(cast(isBest, Element::I32), axis));
    isFree = binary<nn::AndOp>(isFree,
                               compare(Predicate::NE, places, chosen.back()));
  }
  Tensor indices = concat(chosen, axis);
  return {takeAlong(call[0], indices, axis), indices};
}

Results cumulativeSum(const Call &call) {
  Tensor x = call[0];
  int64_t axis = x.axis(call.knownInteger(1, 0));
  bool isReversed = call.integer("reverse", 0) != 0;
  if (call.integer("exclusive", 0) != 0) {
    Tensor zeros =
        call.emitter.filled(0, x.element(), resized(x.shape(), axis, 1));
    Tensor rest = slice(x, axis, isReversed ? 1 : 0, x.size(axis) - 1);
    x = isReversed ? concat({rest, zeros}, axis) : concat({zeros, rest}, axis);
  }
  return call.emitter.make<nn::ScanOp>(x.shape(), x.element(), x.value, axis,
                                       isReversed);
}

Results normalizeLp(const Call &call) {
  Tensor x = call[0];
  int64_t axis = call.integer("axis", -1);
  Tensor norm = call.integer("p", 2) == 1 ? sum(unary<nn::AbsOp>(x), axis)
                                          : euclidean(x, axis);
  return x / select(compare(Predicate::EQ, norm, 0), 1, norm);
}

} // namespace

void addReductionRules(Rules &rules) {
  rules.insert({{"CumSum", cumulativeSum},
                {"LpNormalization", normalizeLp},
                {"TopK", topK}});
  std::map<std::string, Reducer> reducers{
      {"Sum", plain(Sum)}, {"Mean", plain(Mean)}, {"Max", plain(Max)},
      {"Min", plain(Min)}, {"Prod", multiplyAll}, {"LogSumExp", logSumExp},
      {"L2", euclidean}};
  reducers["L1"] = [](Tensor x, Dims axes) {
    return sum(unary<nn::AbsOp>(x), axes);
  };
  reducers["SumSquare"] = [](Tensor x, Dims axes) { return sum(x * x, axes); };
  reducers["LogSum"] = [](Tensor x, Dims axes) {
    return unary<nn::LogOp>(sum(x, axes));
  };
  for (const auto &[name, reducer] : reducers)
    rules["Reduce" + name] = reductionRule(reducer);

  rules["ArgMax"] = [](const Call &call) { return findExtreme(call, call[0]); };
  rules["ArgMin"] = [](const Call &call) {
    return findExtreme(call, inReverseOrder(call[0]));
  };
  rules["Hardmax"] = [](const Call &call) {
    Tensor x = call[0];
    int64_t axis = x.axis(call.integer("axis", -1));
    Tensor places = call.emitter.range(x.size(axis), axis, x.rank());
    return cast(compare(Predicate::EQ, places, firstLargest(x, axis)),
                x.element());
  };
}

} // namespace epl::onnx
