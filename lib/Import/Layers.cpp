// Products, normalisations, softmax and dropout.

#include "Converter.h"

#include "llvm/ADT/StringExtras.h"

namespace epl::onnx {
namespace {

Results gemm(const Call &call) {
  auto operand = [&](size_t input, llvm::StringRef flag) {
    return call.integer(flag, 0) != 0 ? moveAxis(call[input], -1, -2)
                                      : call[input];
  };
  Tensor product = matmul(operand(0, "transA"), operand(1, "transB")) *
                   call.real("alpha", 1);
  return call.optional(2) ? product + call[2] * call.real("beta", 1) : product;
}

/// Spells out an ellipsis with the last `count` of the spare letters.
std::string withoutEllipsis(llvm::StringRef term, llvm::StringRef spare,
                            int64_t count) {
  auto [before, after] = term.split("...");
  if (!term.contains("..."))
    return term.str();
  return (before + spare.take_back(std::max<int64_t>(count, 0)) + after).str();
}

/// Takes the diagonal wherever a letter repeats.
void mergeRepeats(Tensor &x, std::string &letters) {
  for (size_t axis = letters.size(); axis-- > 0;) {
    size_t first = letters.find(letters[axis]);
    if (first == axis)
      continue;
    auto places = [&](size_t at) {
      return x.emitter->range(x.size(at), at, x.rank());
    };
    x = reduce(
        Reduction::Sum,
        select(compare(Predicate::EQ, places(first), places(axis)), x, 0),
        axis);
    letters.erase(axis, 1);
  }
}

Results einsumRule(const Call &call) {
  const Attribute *given = call.attribute("equation");
  std::string equation = given && !given->texts.empty() ? given->texts[0] : "";
  std::erase(equation, ' ');
  auto [left, right] = llvm::StringRef(equation).split("->");
  llvm::SmallVector<llvm::StringRef> written;
  left.split(written, ',');
  std::vector<Tensor> inputs = call.inputs();
  if (written.size() != inputs.size())
    fail("the equation '", equation, "' needs a term for each input");
  std::string spare, implied;
  for (char letter = 'A'; letter <= 'z'; ++letter)
    if (llvm::isAlpha(letter) && left.count(letter) < 2)
      (left.contains(letter) ? implied : spare) += letter;
  std::vector<std::string> terms;
  int64_t widest = 0;
  for (auto [x, term] : llvm::zip(inputs, written)) {
    int64_t count = x.rank() - std::ssize(term) + 3;
    widest = term.contains("...") ? std::max(widest, count) : widest;
    terms.push_back(withoutEllipsis(term, spare, count));
    if (std::ssize(terms.back()) != x.rank())
      fail("'", term.str(), "' does not fit the shape ", describe(x.shape()));
    mergeRepeats(x, terms.back());
  }
  std::string result = withoutEllipsis(
      llvm::StringRef(equation).contains("->") ? right.str() : "..." + implied,
      spare, widest);
  if (result.find_first_not_of(llvm::join(terms, "")) != std::string::npos)
    fail("the result of '", equation, "' has a letter that no input has");
  for (size_t next = 1; next < inputs.size(); ++next) {
    std::string needed =
        result + llvm::join(llvm::drop_begin(terms, next + 1), "");
    std::string kept;
    for (char letter : needed)
      if ((terms[0] + terms[next]).find(letter) != std::string::npos &&
          kept.find(letter) == std::string::npos)
        kept += letter;
    inputs[0] = einsum(inputs[0], terms[0], inputs[next], terms[next], kept);
    terms[0] = kept;
  }
  return rearrange(inputs[0], terms[0], result);
}

/// Normalises each of the runs that `leading` counts. Also gives their scales.
Results normalize(const Call &call, nn::NormKind kind, Dims leading) {
  Tensor x = call[0];
  Shape rows(leading);
  rows.push_back(x.count() /
                 std::max<int64_t>(countElements(leading.vec()), 1));
  Tensor result = call.emitter.make<nn::NormOp>(
      rows, Element::F32, call.emitter.type(leading, Element::F32), kind,
      reshape(x, rows).value, leading.size(),
      llvm::APFloat(call.real("epsilon", 1e-5)));
  if (result.count() == 0)
    fail("its input is empty");
  return {reshape(result, x.shape()),
          {&call.emitter, result.value.getDefiningOp()->getResult(1)}};
}

template <nn::NormKind kind>
Results normalizeTrailing(const Call &call) {
  Tensor x = call[0];
  int64_t axis = x.axis(call.integer("axis", -1));
  Results parts = normalize(call, kind, Dims(x.shape()).take_front(axis));
  Tensor result = parts[0] * call[1];
  Tensor mean = reduce(Reduction::Mean, x,
                       llvm::to_vector(llvm::seq(axis, x.rank())), true);
  return {call.optional(2) ? result + call[2] : result, mean,
          reshape(parts[1], mean.shape())};
}

Results normalizeGroups(const Call &call) {
  Tensor x = call[0];
  int64_t channels = x.size(1), groups = call.integer("num_groups", channels);
  if (groups < 1 || channels % groups != 0)
    fail(channels, " channels do not make ", groups, " groups");
  auto byChannel = [&](Tensor vector) {
    // Before opset 21 a group norm had one weight for each group.
    if (vector.count() == groups)
      vector =
          expand(reshape(vector, {groups, 1}), {groups, channels / groups});
    return along(vector, 1, x.rank());
  };
  Tensor result = normalize(call, nn::NormKind::Layer, {x.size(0), groups})[0];
  return result * byChannel(call[1]) + byChannel(call[2]);
}

Results normalizeBatch(const Call &call) {
  Tensor x = call[0], weight = call[1];
  auto byChannel = [&](Tensor vector) { return along(vector, 1, x.rank()); };
  double epsilon = call.real("epsilon", 1e-5);
  // Before opset 14, the outputs alone told of the training mode.
  bool measures = call.integer("training_mode", 0) != 0 || call.wants(1) ||
                  call.converter.forcesTrainingMode;
  Tensor running[] = {call[3], call[4]};
  if (!measures || !call.converter.isTraining) {
    Tensor mean = unary<nn::DetachOp>(running[0]);
    Tensor deviation =
        unary<nn::SqrtOp>(unary<nn::DetachOp>(running[1]) + epsilon);
    Tensor result = (x - byChannel(mean)) * byChannel(weight / deviation);
    return {result + byChannel(call[2]), running[0], running[1], running[0],
            running[1]};
  }
  mlir::Type vector = weight.value.getType();
  Tensor result = call.emitter.make<nn::BatchNormOp>(
      x.shape(), Element::F32, vector, vector, x.value, weight.value,
      llvm::APFloat(epsilon));
  if (result.count() == 0)
    fail("its input is empty");
  auto norm = result.value.getDefiningOp<nn::BatchNormOp>();
  // ONNX keeps the biased variance, and its momentum weighs the old value.
  auto count = static_cast<double>(x.count()) / static_cast<double>(x.size(1));
  Tensor measured[] = {{&call.emitter, norm.getMean()},
                       Tensor{&call.emitter, norm.getVariance()} *
                           ((count - 1) / count)};
  double momentum = call.real("momentum", 0.9);
  Results results{result + byChannel(call[2])};
  for (auto [old, fresh] : llvm::zip(running, measured)) {
    auto read = old.value.getDefiningOp<ReadOp>();
    if (!read)
      fail("its running statistics must be initializers");
    results.push_back(old * momentum + fresh * (1 - momentum));
    call.emitter.builder.create<WriteOp>(
        call.emitter.location, read.getParameter(), results.back().value);
  }
  results.insert(results.end(), std::begin(measured), std::end(measured));
  return results;
}

template <typename Op>
Results softmax(const Call &call) {
  Tensor x = call[0];
  return call.emitter.make<Op>(x.shape(), Element::F32, x.value,
                               x.axis(call.integer("axis", -1)));
}

Results dropout(const Call &call) {
  Tensor x = call[0];
  Converter &converter = call.converter;
  double rate = call.knownReal(1, 0.5);
  if (!converter.isTraining || rate == 0 ||
      (!converter.forcesTrainingMode && call.knownInteger(2, 0) == 0))
    return {x, call.emitter.filled(1, Element::Bool, x.shape())};
  int64_t stream = converter.randomStreams++;
  auto drop = [&](Tensor input) {
    return call.emitter.make<nn::DropoutOp>(
        x.shape(), Element::F32, input.value, llvm::APFloat(rate), stream);
  };
  Tensor ones = call.emitter.filled(1, Element::F32, x.shape());
  return {drop(x), cast(drop(ones), Element::Bool)};
}

} // namespace

void addLayerRules(Rules &rules) {
  rules.insert({{"BatchNormalization", normalizeBatch},
                {"Dropout", dropout},
                {"Einsum", einsumRule},
                {"Gemm", gemm},
                {"GroupNormalization", normalizeGroups},
                {"InstanceNormalization", normalizeGroups},
                {"LayerNormalization", normalizeTrailing<nn::NormKind::Layer>},
                {"LogSoftmax", softmax<nn::LogSoftmaxOp>},
                {"RMSNormalization", normalizeTrailing<nn::NormKind::RMS>},
                {"Softmax", softmax<nn::SoftmaxOp>}});
  rules["MatMul"] = [](const Call &call) { return matmul(call[0], call[1]); };
}

} // namespace epl::onnx
