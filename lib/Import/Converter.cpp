#include "Converter.h"

#include "llvm/ADT/StringExtras.h"

#include <cstring>

using namespace mlir;

namespace epl::onnx {

/// Larger tensors of integers go to the weights file instead of the IR.
constexpr int64_t largestLiteral = 1024;
/// Shapes are small; this keeps a damaged file from filling the memory.
constexpr int64_t largestEvaluated = 1 << 22;

const Rules &rules() {
  static const Rules all = [] {
    Rules table;
    for (auto *add : {addElementwiseRules, addIndexingRules, addLayerRules,
                      addLossRules, addMovementRules, addRecurrentRules,
                      addReductionRules, addWindowRules})
      add(table);
    return table;
  }();
  return all;
}

static bool isLiteral(const Data &data) {
  int64_t count = countElements(data.shape);
  if (data.element == Element::F32)
    return data.shape.empty() || count == 0;
  return count <= largestLiteral;
}

Tensor Converter::find(const std::string &name) {
  if (auto known = values.find(name); known != values.end())
    return known->second;
  auto initializer = initializers.find(name);
  if (initializer == initializers.end())
    fail("nothing before it defines '", name, "'");
  const Data &data = *initializer->second;
  if (isLiteral(data))
    return values[name] = emitter.constant(data);
  if (stored.emplace(name, &data).first->second != &data)
    fail("two initializers are named '", name, "'");
  return values[name] = emitter.make<ReadOp>(data.shape, data.element, name);
}

std::vector<Tensor> Converter::convert(const Graph &graph) {
  for (const auto &[name, data] : graph.initializers)
    initializers[name] = &data;
  for (const Node &node : graph.nodes) {
    try {
      convert(node);
    } catch (const std::runtime_error &error) {
      fail(node.describe(), ": ", error.what());
    }
  }
  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs.size());
  for (const std::string &name : graph.outputs) {
    if (!values.contains(name) && !initializers.contains(name))
      fail("no node computes the output '", name, "'");
    outputs.push_back(find(name));
  }
  return outputs;
}

/// Applies a rule to its input with the axes from `axis` on joined.
static Results onRows(const Call &call) {
  Tensor x = call[0];
  int64_t axis = x.axis(call.integer("axis"));
  Shape rows(Dims(x.shape()).take_front(axis));
  rows.push_back(countElements(Dims(x.shape()).drop_front(axis).vec()));
  Node joined = call.node;
  joined.inputs = {"epl.rows"};
  joined.attributes["axis"].integers = {axis};
  call.converter.define(joined.inputs.front(), reshape(x, rows));
  Results results =
      rules().at(joined.operation)({call.converter, call.emitter, joined});
  return reshape(results.front(), x.shape());
}

void Converter::convert(const Node &node) {
  // PyTorch stores equal weights once, and names the others by an Identity.
  // They must not stay tied.
  if (node.operation == "Identity" && node.inputs.size() == 1 &&
      node.outputs.size() == 1 && initializers.contains(node.inputs[0])) {
    initializers[node.outputs[0]] = initializers[node.inputs[0]];
    return;
  }
  emitter.location =
      NameLoc::get(emitter.builder.getStringAttr(node.describe()));
  Call call{*this, emitter, node};
  Results results =
      node.spansTrailingAxes ? onRows(call) : rules().at(node.operation)(call);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!call.wants(i))
      continue;
    if (i >= results.size() || !results[i])
      fail("its output '", node.outputs[i], "' is not supported");
    define(node.outputs[i], results[i]);
  }
}

static void load(const Data &data, interpreter::Tensor &tensor) {
  size_t width = byteWidth(data.element);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const char *bytes = &data.bytes[i * width];
    if (data.element == Element::F32) {
      float real = 0;
      std::memcpy(&real, bytes, width);
      tensor.reals[i] = real;
    } else {
      std::memcpy(&tensor.integers[i], bytes, width);
      tensor.integers[i] = llvm::SignExtend64(tensor.integers[i], 8 * width);
    }
  }
}

const interpreter::Tensor *Converter::evaluate(Tensor tensor) {
  llvm::SetVector<Operation *> needed;
  needed.insert(tensor.value.getDefiningOp());
  for (size_t next = 0; next < needed.size(); ++next) {
    Operation *op = needed[next];
    if (evaluated.contains(op))
      continue;
    if (!isa<nn::MathOpInterface, ReadOp>(op) ||
        isa<nn::DropoutOp, nn::BatchNormOp>(op) ||
        nn::countOf(op->getResult(0)) > largestEvaluated)
      return nullptr;
    for (Value operand : op->getOperands())
      needed.insert(operand.getDefiningOp());
  }
  SmallVector<Operation *> ordered = needed.takeVector();
  llvm::sort(ordered,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  std::string problem;
  ScopedDiagnosticHandler handler(
      tensor.value.getContext(),
      [&](Diagnostic &error) { problem = error.str(); });
  for (Operation *op : ordered) {
    if (!evaluated.insert(op).second)
      continue;
    if (auto read = dyn_cast<ReadOp>(op))
      load(*stored.at(read.getParameter().str()), frame.define(read));
    else if (failed(interpreter::runMath(op, frame)))
      fail(problem);
  }
  return &frame[tensor.value];
}

Tensor Call::operator[](size_t input) const {
  if (input >= node.inputs.size() || node.inputs[input].empty())
    fail("its input ", input + 1, " is missing");
  return converter.find(node.inputs[input]);
}

Tensor Call::optional(size_t input) const {
  if (input >= node.inputs.size() || node.inputs[input].empty())
    return {};
  Tensor tensor = (*this)[input];
  return tensor.count() == 0 ? Tensor() : tensor;
}

std::vector<Tensor> Call::inputs() const {
  std::vector<Tensor> all{(*this)[0]};
  for (size_t input = 1; input < node.inputs.size(); ++input)
    all.push_back((*this)[input]);
  return all;
}

static const interpreter::Tensor &known(const Call &call, size_t input,
                                        Element element) {
  const auto *elements = call.converter.evaluate(cast(call[input], element));
  if (!elements)
    fail("'", call.node.inputs[input],
         "' depends on the data, but shapes and control flow must be fixed; "
         "export it as a constant, or use Where with a mask");
  return *elements;
}

Shape Call::knownIntegers(size_t input) const {
  return optional(input)
             ? Shape(Dims(known(*this, input, Element::I64).integers))
             : Shape();
}

std::vector<double> Call::knownReals(size_t input) const {
  return optional(input) ? known(*this, input, Element::F32).reals
                         : std::vector<double>();
}

int64_t Call::knownInteger(size_t input, int64_t fallback) const {
  return optional(input) ? knownIntegers(input).front() : fallback;
}

double Call::knownReal(size_t input, double fallback) const {
  return optional(input) ? knownReals(input).front() : fallback;
}

const Attribute *Call::attribute(StringRef name) const {
  auto found = node.attributes.find(std::string_view(name));
  return found == node.attributes.end() ? nullptr : &found->second;
}

int64_t Call::integer(StringRef name, std::optional<int64_t> fallback) const {
  // A writer may leave out a number that is zero.
  if (const Attribute *given = attribute(name))
    return given->integers.empty() ? 0 : given->integers.front();
  if (!fallback)
    fail("it lacks the attribute '", name.str(), "'");
  return *fallback;
}

double Call::real(StringRef name, double fallback) const {
  if (const Attribute *given = attribute(name))
    return given->reals.empty() ? 0 : given->reals.front();
  return fallback;
}

Shape Call::integers(StringRef name, Dims fallback) const {
  const Attribute *given = attribute(name);
  return Shape(given ? Dims(given->integers) : fallback);
}

std::string Call::choice(StringRef name, ArrayRef<StringRef> choices) const {
  const Attribute *given = attribute(name);
  if (!given || given->texts.empty() || given->texts.front().empty())
    return choices.front().str();
  if (!llvm::is_contained(choices, given->texts.front()))
    fail(name.str(), "='", given->texts.front(), "' is not supported; use ",
         llvm::join(choices, " or "));
  return given->texts.front();
}

} // namespace epl::onnx
