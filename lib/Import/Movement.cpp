// Constants, shapes, and the operations that move elements by a fixed pattern.

#include "Converter.h"

#include <cmath>

namespace epl::onnx {
namespace {

Results constant(const Call &call) {
  if (const Attribute *value = call.attribute("value"); value && value->tensor)
    return call.emitter.constant(*value->tensor);
  if (call.attribute("value_int"))
    return reshape(call.emitter.integers(call.integer("value_int")), {});
  if (call.attribute("value_ints"))
    return call.emitter.integers(call.integers("value_ints"));
  if (call.attribute("value_float"))
    return call.emitter.filled(call.real("value_float", 0), Element::F32);
  if (const Attribute *value = call.attribute("value_floats"))
    return call.emitter.reals(value->reals);
  fail("its value must be a dense tensor of numbers");
}

Results constantOfShape(const Call &call) {
  const Attribute *value = call.attribute("value");
  Tensor fill = value && value->tensor ? call.emitter.constant(*value->tensor)
                                       : call.emitter.filled(0, Element::F32);
  return expand(reshape(fill, {}), call.knownIntegers(0));
}

Results range(const Call &call) {
  double start = call.knownReal(0, 0), step = call.knownReal(2, 1);
  double count = std::ceil((call.knownReal(1, 0) - start) / step);
  if (!(std::abs(count) < 1e12))
    fail("its range does not end");
  Tensor steps = call.emitter.range(static_cast<int64_t>(std::max(count, 0.0)));
  return cast(steps, call[0].element()) * call[2] + call[0];
}

/// Python's rule for a bound of a slice.
int64_t clampBound(int64_t bound, int64_t size, int64_t least, int64_t most) {
  return std::max(least, std::min(bound < 0 ? bound + size : bound, most));
}

Results shapeRule(const Call &call) {
  int64_t rank = call[0].rank();
  int64_t start = clampBound(call.integer("start", 0), rank, 0, rank);
  int64_t end = clampBound(call.integer("end", rank), rank, start, rank);
  return call.emitter.integers(Dims(call[0].shape()).slice(start, end - start));
}

Results reshapeRule(const Call &call) {
  Tensor x = call[0];
  Shape shape = call.knownIntegers(1);
  for (auto [axis, size] : llvm::enumerate(shape))
    if (size == 0 && call.integer("allowzero", 0) == 0)
      size = x.size(static_cast<int64_t>(axis));
  if (auto *open = llvm::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = x.count() / std::max<int64_t>(countElements(Dims(shape).vec()), 1);
  }
  return reshape(x, shape);
}

Results flatten(const Call &call) {
  Tensor x = call[0];
  int64_t axis = call.integer("axis", 1);
  axis = axis == x.rank() ? axis : x.axis(axis);
  Shape shape = x.shape();
  return reshape(x, {interpreter::product(Dims(shape).take_front(axis)),
                     interpreter::product(Dims(shape).drop_front(axis))});
}

Results squeeze(const Call &call) {
  Tensor x = call[0];
  Shape axes = call.knownIntegers(1), shape;
  for (int64_t &axis : axes)
    axis = x.axis(axis);
  for (auto [axis, size] : llvm::enumerate(x.shape()))
    if (axes.empty() ? size != 1
                     : !llvm::is_contained(axes, static_cast<int64_t>(axis)))
      shape.push_back(size);
  return reshape(x, shape);
}

Results unsqueeze(const Call &call) {
  Shape axes = call.knownIntegers(1), shape = call[0].shape();
  int64_t rank = std::ssize(shape) + std::ssize(axes);
  for (int64_t &axis : axes)
    axis += axis < 0 ? rank : 0;
  llvm::sort(axes);
  for (int64_t axis : axes) {
    if (axis < 0 || axis > std::ssize(shape))
      fail("the result has no axis ", axis);
    shape.insert(shape.begin() + axis, 1);
  }
  return reshape(call[0], shape);
}

Results transposeRule(const Call &call) {
  Shape reversed = nn::otherDims(call[0].rank(), {});
  std::ranges::reverse(reversed);
  return transpose(call[0], call.integers("perm", reversed));
}

Results sliceRule(const Call &call) {
  Tensor x = call[0];
  Shape starts = call.knownIntegers(1), ends = call.knownIntegers(2);
  Shape axes = call.optional(3) ? call.knownIntegers(3)
                                : nn::otherDims(std::ssize(starts), {});
  Shape steps =
      call.optional(4) ? call.knownIntegers(4) : Shape(axes.size(), 1);
  if (!llvm::all_equal(
          {starts.size(), ends.size(), axes.size(), steps.size()}) ||
      llvm::is_contained(steps, 0))
    fail("it needs a start, an end and a step other than 0 for each axis");
  for (auto [start, end, axis, step] : llvm::zip(starts, ends, axes, steps)) {
    int64_t size = x.size(axis), last = step > 0 ? size : size - 1;
    step = std::clamp(step, -size - 1, size + 1);
    start = clampBound(start, size, 0, last);
    end = clampBound(end, size, step > 0 ? 0 : -1, last);
    int64_t count = llvm::divideCeilSigned(end - start, step);
    x = slice(x, axis, start, std::max<int64_t>(count, 0), step);
  }
  return x;
}

Results splitInto(Tensor x, int64_t axis, Dims sizes) {
  Results parts;
  int64_t start = 0;
  for (int64_t size : sizes) {
    parts.push_back(slice(x, axis, start, size));
    start += size;
  }
  return parts;
}

/// The sizes of `count` runs of this length, of which the last may be shorter.
Shape runsOf(int64_t length, int64_t count, int64_t total) {
  Shape sizes;
  for (int64_t part = 0; part < count; ++part)
    sizes.push_back(std::clamp<int64_t>(total - part * length, 0, length));
  return sizes;
}

Results split(const Call &call) {
  int64_t axis = call.integer("axis", 0), size = call[0].size(axis);
  int64_t count = std::max<int64_t>(std::ssize(call.node.outputs), 1);
  return splitInto(
      call[0], axis,
      call.optional(1)
          ? call.knownIntegers(1)
          : runsOf(llvm::divideCeilSigned(size, count), count, size));
}

/// Only SequenceAt can take the result.
Results splitToSequence(const Call &call) {
  int64_t axis = call[0].axis(call.integer("axis", 0)),
          size = call[0].size(axis);
  Shape sizes = call.knownIntegers(1);
  if (!call.optional(1) || call[1].rank() == 0) {
    int64_t length = std::clamp<int64_t>(call.knownInteger(1, 1), 1, size + 1);
    sizes = runsOf(length, llvm::divideCeilSigned(size, length), size);
  }
  Results parts = splitInto(call[0], axis, sizes);
  if (!call.optional(1) && call.integer("keepdims", 1) == 0)
    for (Tensor &part : parts)
      part = pick(part, axis, 0);
  if (call.wants(0))
    call.converter.sequences[call.node.outputs[0]] = parts;
  return call.emitter.filled(0, Element::F32, 0);
}

Results sequenceAt(const Call &call) {
  int64_t place =
      call.knownIntegers(1).size() == 1 ? call.knownInteger(1, 0) : INT64_MAX;
  const std::vector<Tensor> &parts =
      call.converter
          .sequences[call.node.inputs.empty() ? "" : call.node.inputs[0]];
  if (place < -std::ssize(parts) || place >= std::ssize(parts))
    fail("it must name one of the parts of a SplitToSequence");
  return parts[place < 0 ? place + std::ssize(parts) : place];
}

Results tile(const Call &call) {
  Tensor x = call[0];
  for (auto [axis, count] : llvm::enumerate(call.knownIntegers(1))) {
    int64_t size = x.size(axis);
    if (count == 1)
      continue;
    Tensor copies = expand(reshape(x, resized(x.shape(), axis, {1, size})),
                           resized(x.shape(), axis, {count, size}));
    x = reshape(copies, resized(x.shape(), axis, count * size));
  }
  return x;
}

Tensor padAxis(Tensor x, int64_t axis, int64_t low, int64_t high,
               const std::string &mode, Tensor fill) {
  constexpr int64_t most = 1 << 24;
  if (std::min(low, high) < -most || std::max(low, high) > most)
    fail("its padding is too large");
  // What is cut from one end may reach into the padding of the other.
  if (mode == "constant" && low * high < 0)
    return padAxis(padAxis(x, axis, std::max<int64_t>(low, 0),
                           std::max<int64_t>(high, 0), mode, fill),
                   axis, std::min<int64_t>(low, 0), std::min<int64_t>(high, 0),
                   mode, fill);
  int64_t size =
      x.size(axis) + std::min<int64_t>(low, 0) + std::min<int64_t>(high, 0);
  x = slice(x, axis, std::max<int64_t>(-low, 0), size);
  low = std::max<int64_t>(low, 0), high = std::max<int64_t>(high, 0);
  if (low + high == 0)
    return x;
  if (mode == "constant" || size == 0)
    return concat({expand(fill, resized(x.shape(), axis, low)), x,
                   expand(fill, resized(x.shape(), axis, high))},
                  axis);
  Shape sources;
  for (int64_t place = -low; place < size + high; ++place) {
    int64_t period = mode == "wrap" ? size : std::max<int64_t>(2 * size - 2, 1);
    int64_t turned = llvm::mod(place, period);
    sources.push_back(mode == "edge"  ? std::clamp<int64_t>(place, 0, size - 1)
                      : turned < size ? turned
                                      : period - turned);
  }
  return gather(x, x.emitter->integers(sources), axis);
}

Results pad(const Call &call) {
  Tensor x = call[0];
  Shape pads = call.knownIntegers(1);
  Shape axes =
      call.optional(3) ? call.knownIntegers(3) : nn::otherDims(x.rank(), {});
  if (pads.size() != 2 * axes.size())
    fail("it needs two pads for each axis");
  std::string mode =
      call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Tensor fill = call.optional(2) ? reshape(call[2], {})
                                 : call.emitter.filled(0, x.element());
  for (auto [place, axis] : llvm::enumerate(axes))
    x = padAxis(x, x.axis(axis), pads[place], pads[place + axes.size()], mode,
                fill);
  return x;
}

/// The block's side, and the image's four sizes.
std::array<int64_t, 5> blockAndImage(const Call &call) {
  int64_t block = call.integer("blocksize");
  if (block < 1 || block > 1 << 12 || call[0].rank() != 4)
    fail("it needs an image of rank 4 and a positive blocksize");
  return {block, call[0].size(0), call[0].size(1), call[0].size(2),
          call[0].size(3)};
}

Results depthToSpace(const Call &call) {
  auto [b, n, depth, h, w] = blockAndImage(call);
  int64_t c = depth / (b * b);
  Tensor blocks =
      call.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? transpose(reshape(call[0], {n, b, b, c, h, w}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(call[0], {n, c, b, b, h, w}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {n, c, h * b, w * b});
}

Results spaceToDepth(const Call &call) {
  auto [b, n, c, h, w] = blockAndImage(call);
  Tensor blocks = reshape(call[0], {n, c, h / b, b, w / b, b});
  blocks = call.choice("mode", {"DCR", "CRD"}) == "DCR"
               ? transpose(blocks, {0, 3, 5, 1, 2, 4})
               : transpose(blocks, {0, 1, 3, 5, 2, 4});
  return reshape(blocks, {n, c * b * b, h / b, w / b});
}

/// Each element's column minus its row.
Tensor diagonals(Tensor x) {
  return x.emitter->range(x.size(-1)) - x.emitter->range(x.size(-2), 0, 2);
}

Results branch(const Call &call) {
  const Attribute *taken = call.attribute(
      call.knownInteger(0, 0) != 0 ? "then_branch" : "else_branch");
  if (!taken || !taken->graph)
    fail("it lacks a branch");
  std::vector<Tensor> outputs = call.converter.convert(*taken->graph);
  return {outputs.begin(), outputs.end()};
}

} // namespace

void addMovementRules(Rules &rules) {
  rules.insert({{"Constant", constant},
                {"ConstantOfShape", constantOfShape},
                {"DepthToSpace", depthToSpace},
                {"Flatten", flatten},
                {"If", branch},
                {"Pad", pad},
                {"Range", range},
                {"Reshape", reshapeRule},
                {"SequenceAt", sequenceAt},
                {"Shape", shapeRule},
                {"Slice", sliceRule},
                {"SpaceToDepth", spaceToDepth},
                {"Split", split},
                {"SplitToSequence", splitToSequence},
                {"Squeeze", squeeze},
                {"Tile", tile},
                {"Transpose", transposeRule},
                {"Unsqueeze", unsqueeze}});
  rules["Concat"] = [](const Call &call) {
    return concat(call.inputs(), call.integer("axis"));
  };
  rules["Expand"] = [](const Call &call) {
    return expand(call[0], commonShape(call[0].shape(), call.knownIntegers(1)));
  };
  rules["Size"] = [](const Call &call) {
    return reshape(call.emitter.integers(call[0].count()), {});
  };
  rules["Trilu"] = [](const Call &call) {
    Predicate side =
        call.integer("upper", 1) != 0 ? Predicate::GE : Predicate::LE;
    Operand offset = call.optional(1) ? Operand(call[1]) : 0;
    return select(compare(side, diagonals(call[0]), offset), call[0], 0);
  };
  rules["EyeLike"] = [](const Call &call) {
    return cast(compare(Predicate::EQ, diagonals(call[0]),
                        static_cast<double>(call.integer("k", 0))),
                call.attribute("dtype")
                    ? decodeElement(call.integer("dtype")).element
                    : call[0].element());
  };
}

} // namespace epl::onnx
