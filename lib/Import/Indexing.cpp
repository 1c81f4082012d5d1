// Reads and writes by index, and resizing.

#include "Converter.h"

#include <cmath>

namespace epl::onnx {
namespace {

using enum Predicate;

/// An index below -size stays negative, so that it fails the job.
Tensor wrapped(Tensor indices, int64_t size) {
  return select(compare(LT, indices, 0), indices + static_cast<double>(size),
                indices);
}

Results gatherRule(const Call &call) {
  Tensor x = call[0], indices = call[1];
  int64_t axis = x.axis(call.integer("axis", 0));
  // A slice leaves the other axes free to be divided.
  if (indices.count() == 1 && !indices.isFloat())
    if (const auto *known = call.converter.evaluate(indices)) {
      int64_t index = known->integers.front();
      return reshape(
          slice(x, axis, index < 0 ? index + x.size(axis) : index, 1),
          resized(x.shape(), axis, indices.shape()));
    }
  return gather(x, wrapped(indices, x.size(axis)), axis);
}

/// Merges the axes of `x` that the last axis of `indices` counts, from `first`.
std::pair<Tensor, Tensor> mergeIndexedAxes(Tensor x, Tensor indices,
                                           int64_t first) {
  int64_t depth = indices.size(-1);
  if (first < 0 || depth < 1 || first + depth > x.rank())
    fail("its indices do not fit a tensor of shape ", describe(x.shape()));
  Shape shape = x.shape();
  Tensor flat = wrapped(pick(indices, -1, 0), shape[first]);
  for (int64_t part = 1; part < depth; ++part) {
    int64_t size = x.size(first + part);
    Tensor index = wrapped(pick(indices, -1, part), size);
    Tensor inside = binary<nn::AndOp>(
        compare(GE, index, 0), compare(LT, index, static_cast<double>(size)));
    flat = select(inside, flat * static_cast<double>(size) + index, -1);
    shape[first] *= size;
    shape.erase(shape.begin() + first + 1);
  }
  return {reshape(x, shape), flat};
}

Results gatherND(const Call &call) {
  int64_t batch = call.integer("batch_dims", 0);
  auto [table, flat] = mergeIndexedAxes(call[0], call[1], batch);
  return gather(table, flat, batch, batch);
}

/// Writes or adds updates at `axis`, before which all axes are a batch.
Tensor scatter(const Call &call, Tensor x, Tensor indices, Tensor updates,
               int64_t axis) {
  auto spread = [&](Tensor values) {
    return call.emitter.make<nn::ScatterAddOp>(
        x.shape(), values.element(), values.value, indices.value, axis, axis);
  };
  Element element = x.element() == Element::Bool ? Element::I32 : x.element();
  Tensor sums = spread(cast(updates, element));
  if (call.choice("reduction", {"none", "add"}) == "add")
    return cast(cast(x, element) + sums, x.element());
  Tensor counts = spread(call.emitter.filled(1, element, updates.shape()));
  Tensor means = sums / binary<nn::MaxOp>(counts, 1);
  return select(compare(GT, counts, 0), cast(means, x.element()), x);
}

Results scatterND(const Call &call) {
  auto [table, flat] = mergeIndexedAxes(call[0], call[1], 0);
  return reshape(scatter(call, table, flat, call[2], 0), call[0].shape());
}

Results scatterElements(const Call &call) {
  int64_t axis = call[0].axis(call.integer("axis", 0));
  Tensor x = moveAxis(call[0], axis, -1), updates = moveAxis(call[2], axis, -1);
  Tensor indices = wrapped(moveAxis(call[1], axis, -1), x.size(-1));
  // The indices may cover only a corner of the other axes.
  std::function<Tensor(Tensor, int64_t)> within = [&](Tensor part, int64_t at) {
    if (at == x.rank() - 1)
      return scatter(call, part, indices, updates, at);
    int64_t size = indices.size(at);
    return concat({within(slice(part, at, 0, size), at + 1),
                   slice(part, at, size, part.size(at) - size)},
                  at);
  };
  return moveAxis(within(x, 0), -1, axis);
}

Results oneHot(const Call &call) {
  int64_t depth = call.knownInteger(1, 0);
  Tensor indices = wrapped(cast(call[0], Element::I64), depth);
  Shape shape = indices.shape();
  shape.push_back(1);
  Tensor hot = compare(EQ, reshape(indices, shape), call.emitter.range(depth));
  return select(moveAxis(hot, -1, call.integer("axis", -1)),
                pick(call[2], 0, 1), pick(call[2], 0, 0));
}

/// Where in the input an output position lies.
double sourceOf(const std::string &mode, double place, double scale,
                int64_t from, int64_t to) {
  auto size = static_cast<double>(from), exact = scale * size;
  if (mode == "asymmetric")
    return place / scale;
  if (mode == "align_corners")
    return to == 1 ? 0 : place * (size - 1) / static_cast<double>(to - 1);
  if (mode == "pytorch_half_pixel" && to == 1)
    return 0;
  double centred = (place + 0.5) / scale - 0.5;
  if (mode == "half_pixel_symmetric")
    return centred + size / 2 * (1 - static_cast<double>(to) / exact);
  return centred;
}

double roundNearest(const std::string &mode, double place) {
  if (mode == "floor" || mode == "ceil")
    return mode == "floor" ? std::floor(place) : std::ceil(place);
  return mode == "round_prefer_ceil" ? std::floor(place + 0.5)
                                     : std::ceil(place - 0.5);
}

double cubicWeight(double distance, double a) {
  if (distance < 1)
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4)
                      : 0;
}

/// Each output position is a weighted sum of a few neighbours, its taps.
Tensor resizeAxis(const Call &call, Tensor x, int64_t axis, double scale,
                  int64_t size) {
  std::string mode = call.choice("mode", {"nearest", "linear", "cubic"});
  std::string rounding =
      call.choice("nearest_mode",
                  {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  std::string coordinates =
      call.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                   "align_corners", "asymmetric"});
  double squeeze = call.integer("antialias", 0) != 0 ? std::min(scale, 1.0) : 1;
  auto reach =
      static_cast<int64_t>(std::ceil((mode == "cubic" ? 2 : 1) / squeeze));
  int64_t taps = mode == "nearest" ? 1 : 2 * reach, from = x.size(axis);
  std::vector<Shape> places(taps, Shape(size));
  std::vector<std::vector<double>> weights(taps, std::vector<double>(size));
  for (int64_t i = 0; i < size; ++i) {
    double source =
        sourceOf(coordinates, static_cast<double>(i), scale, from, size);
    int64_t first = taps == 1 ? std::llround(roundNearest(rounding, source))
                              : std::llround(std::floor(source)) - reach + 1;
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      double distance =
          std::abs(static_cast<double>(first + tap) - source) * squeeze;
      places[tap][i] = std::clamp<int64_t>(first + tap, 0, from - 1);
      if (places[tap][i] == first + tap ||
          call.integer("exclude_outside", 0) == 0)
        total += weights[tap][i] =
            mode == "cubic"
                ? cubicWeight(distance, call.real("cubic_coeff_a", -0.75))
                : std::max(1 - distance, 0.0);
    }
    for (std::vector<double> &tap : weights)
      tap[i] /= total;
  }
  Tensor result;
  for (int64_t tap = 0; tap < taps; ++tap) {
    Tensor part = gather(x, call.emitter.integers(places[tap]), axis);
    if (taps > 1)
      part = part * along(call.emitter.reals(weights[tap]), axis, x.rank());
    result = result ? result + part : part;
  }
  return result;
}

Results resize(const Call &call) {
  Tensor x = call[0];
  Shape axes = call.integers("axes", nn::otherDims(x.rank(), {}));
  std::vector<double> scales = call.knownReals(2);
  Shape sizes = call.knownIntegers(3);
  if (scales.size() + sizes.size() != axes.size() ||
      (!scales.empty() && !sizes.empty()))
    fail("it needs a scale for each axis, or a size for each");
  for (auto [axis, size] : llvm::zip(axes, sizes))
    scales.push_back(static_cast<double>(size) /
                     static_cast<double>(x.size(axis)));
  std::string policy = call.choice("keep_aspect_ratio_policy",
                                   {"stretch", "not_larger", "not_smaller"});
  if (!sizes.empty() && policy != "stretch")
    scales.assign(axes.size(), policy == "not_larger"
                                   ? *llvm::min_element(scales)
                                   : *llvm::max_element(scales));
  for (auto [axis, scale] : llvm::zip(axes, scales)) {
    double size = std::floor(scale * static_cast<double>(x.size(axis)) +
                             (sizes.empty() ? 0 : 0.5));
    if (std::isnan(size) || size < 1 || size > 1 << 20)
      fail("it cannot resize an axis to ", size, " elements");
    if (scale != 1)
      x = resizeAxis(call, x, x.axis(axis), scale, std::llround(size));
  }
  return x;
}

} // namespace

Tensor takeAlong(Tensor x, Tensor indices, int64_t axis) {
  axis = x.axis(axis);
  for (int64_t other : nn::otherDims(x.rank(), axis))
    x = slice(x, other, 0, indices.size(other));
  Tensor places = wrapped(moveAxis(indices, axis, -1), x.size(axis));
  return moveAxis(gather(moveAxis(x, axis, -1), places, -1, x.rank() - 1), -1,
                  axis);
}

void addIndexingRules(Rules &rules) {
  rules.insert({{"Gather", gatherRule},
                {"GatherND", gatherND},
                {"OneHot", oneHot},
                {"Resize", resize},
                {"ScatterElements", scatterElements},
                {"ScatterND", scatterND}});
  rules["GatherElements"] = [](const Call &call) {
    return takeAlong(call[0], call[1], call.integer("axis", 0));
  };
}

} // namespace epl::onnx
