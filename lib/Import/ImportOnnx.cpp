// Assembles the model around a converted graph: inputs, loss, parameters,
// optimizer, and the file of weights.

#include "Converter.h"
#include "epl/Support/Config.h"
#include "epl/Support/SafetensorsLayout.h"

#include "mlir/IR/Verifier.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/WithColor.h"

#include <cmath>
#include <cstring>
#include <set>

using namespace mlir;

namespace epl::onnx {
namespace {

constexpr int64_t oldestOpset = 7, newestOpset = 29;

void findUnsupported(const Graph &graph,
                     std::map<std::string, const Node *> &found) {
  for (const Node &node : graph.nodes) {
    if (!rules().contains(node.operation))
      found.emplace(node.operation, &node);
    for (const auto &[name, attribute] : node.attributes)
      if (attribute.graph)
        findUnsupported(*attribute.graph, found);
  }
}

void checkOperations(const Network &network) {
  if (network.opset < oldestOpset || network.opset > newestOpset)
    fail("it has opset ", network.opset, ", but ", oldestOpset, " to ",
         newestOpset,
         " are supported; export it again, or use onnx.version_converter");
  std::map<std::string, const Node *> unsupported;
  findUnsupported(network.graph, unsupported);
  std::string list;
  for (const auto &[operation, node] : unsupported)
    list += "\n  " + node->describe();
  if (!list.empty())
    fail("these operations are not supported; write them with others, or "
         "expand functions with onnx.inliner:",
         list);
  if (network.graph.inputs.empty() || network.graph.outputs.empty())
    fail("it needs an input and an output");
}

std::pair<StringRef, StringRef> splitSetting(StringRef word, StringRef flag) {
  if (!word.contains('='))
    fail(flag.str(), " takes name=value, not '", word.str(), "'");
  return word.split('=');
}

/// An attention mask that the exporter folded into a tensor is no weight.
bool looksLikeMask(const Data &data) {
  for (size_t at = 0; at < data.bytes.size(); at += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, &data.bytes[at], sizeof value);
    if (!(std::abs(value) < 1e9F))
      return true;
  }
  return false;
}

class Importer {
public:
  Importer(const Network &network, const OnnxOptions &options,
           MLIRContext &context)
      : graph(network.graph), options(options), emitter(&context),
        b(emitter.builder), nowhere(b.getUnknownLoc()),
        module(ModuleOp::create(nowhere)) {}

  ImportedModel run() {
    settleShapes();
    b.setInsertionPointToEnd(module->getBody());
    model = b.create<ModelOp>(
        nowhere, TypeRange(), ValueRange(),
        b.getNamedAttr("version",
                       b.getI64IntegerAttr(ModelOp::currentVersion)));
    if (options.clipNorm)
      model.setClipNormAttr(b.getF64FloatAttr(*options.clipNorm));
    model.getRegion().emplaceBlock();
    addFunction(Purpose::Train);
    addFunction(Purpose::Evaluate);
    b.setInsertionPointToStart(model.getBody());
    addOptimizer(addParameters());

    std::string problem;
    ScopedDiagnosticHandler handler(
        b.getContext(), [&](Diagnostic &error) { problem = error.str(); });
    if (failed(verify(*module)))
      fail(problem);
    std::string mark = SafetensorsLayout::opening(
        "imported_for", llvm::json::fixUTF8(options.modelFileName));
    ImportedModel imported{"", writeWeights(mark), mark};
    llvm::raw_string_ostream text(imported.mlir);
    module->print(text, OpPrintingFlags().enableDebugInfo().useLocalScope());
    text << '\n';
    return imported;
  }

  /// The batch size in the file, if --batch-size replaced it.
  std::optional<int64_t> replacedBatch;
  std::vector<std::string> notes;

private:
  void settleShapes() {
    std::map<std::string, int64_t> sizes;
    for (StringRef word : options.dimensions) {
      auto [name, text] = splitSetting(word, "--dim");
      if (text.getAsInteger(10, sizes[name.str()]) || sizes[name.str()] < 1)
        fail("--dim ", word.str(), " needs a positive size");
    }
    std::set<std::string> used;
    for (const Input &input : graph.inputs) {
      if (input.shape.empty())
        fail("the input '", input.name,
             "' is a scalar, but needs a row for "
             "each example; export it as a constant");
      Shape &shape = shapes.emplace_back();
      for (auto [axis, dimension] : llvm::enumerate(input.shape)) {
        std::string name = dimension.name.empty()
                               ? input.name + ":" + std::to_string(axis)
                               : dimension.name;
        used.insert(name);
        shape.push_back(sizes.contains(name) ? sizes[name] : dimension.size);
        if (axis == 0 && options.batchSize) {
          if (dimension.size != 0 && dimension.size != *options.batchSize)
            replacedBatch = dimension.size;
          shape[0] = *options.batchSize;
        }
        if (shape.back() < 1)
          fail("axis ", axis, " of the input '", input.name,
               "' has no fixed size; give it one with ",
               axis == 0 ? "--batch-size=N" : "--dim '" + name + "=N'");
      }
    }
    for (const auto &[name, size] : sizes)
      if (!used.contains(name))
        fail("--dim: no input has a dimension named '", name, "'");
  }

  size_t findLossOutput() const {
    std::string name = options.lossOutput.empty() ? "loss" : options.lossOutput;
    auto found = llvm::find(graph.outputs, name);
    if (found == graph.outputs.end() && !options.lossOutput.empty())
      fail("--loss-output: there is no output '", name, "', only ",
           llvm::join(graph.outputs, ", "));
    return found == graph.outputs.end() ? 0 : found - graph.outputs.begin();
  }

  void addFunction(Purpose purpose) {
    b.setInsertionPointToEnd(model.getBody());
    auto function = b.create<FunctionOp>(nowhere, purpose);
    b.setInsertionPointToEnd(&function.getRegion().emplaceBlock());
    Converter converter(emitter, stored);
    converter.isTraining = purpose == Purpose::Train;
    converter.forcesTrainingMode = options.trainingMode;
    emitter.location = nowhere;
    for (auto [input, shape] : llvm::zip(graph.inputs, shapes))
      converter.define(input.name,
                       emitter.make<InputOp>(shape, input.element, input.name));
    std::vector<Tensor> outputs = converter.convert(graph);

    size_t chosen = findLossOutput();
    OnnxLoss kind = options.loss.value_or(graph.outputs[chosen] == "loss"
                                              ? OnnxLoss::Output
                                              : OnnxLoss::CrossEntropy);
    emitter.location = NameLoc::get(b.getStringAttr("the loss"));
    for (auto [name, output] : llvm::zip(graph.outputs, outputs))
      if (output.rank() > 0 && output.size(0) != shapes[0][0] &&
          (kind != OnnxLoss::Output || name != graph.outputs[chosen]))
        fail("the output '", name, "' has the shape ", describe(output.shape()),
             ", but needs a row for each of the ", shapes[0][0], " examples");
    Objective objective = buildObjective(kind, outputs[chosen], options.label);
    b.create<OutputOp>(nowhere, "loss", objective.loss.value);
    if (purpose == Purpose::Evaluate) {
      if (!options.loss && kind == OnnxLoss::CrossEntropy)
        notes.push_back("the loss is the cross-entropy of '" +
                        graph.outputs[chosen] + "' and the column '" +
                        options.label + "'; --loss chooses another");
      if (objective.accuracy && !llvm::is_contained(graph.outputs, "accuracy"))
        b.create<OutputOp>(nowhere, "accuracy", objective.accuracy.value);
      for (auto [name, output] : llvm::zip(graph.outputs, outputs))
        if (name != "loss" &&
            (output.rank() == 0 || output.size(0) == shapes[0][0]))
          b.create<OutputOp>(nowhere, name, output.value);
    }
    removeUnused(function);
  }

  /// Most of what goes computed shapes. Inputs stay, to fix the batch size.
  static void removeUnused(FunctionOp function) {
    for (Operation &op :
         llvm::make_early_inc_range(llvm::reverse(*function.getBody()))) {
      if (op.getNumResults() > 0 && op.use_empty() && !isa<InputOp>(op))
        op.erase();
      else if (isa<UnrealizedConversionCastOp>(op))
        fail("an output depends on an empty tensor, which is not supported");
    }
  }

  /// Gives the names of those that train.
  SmallVector<mlir::Attribute> addParameters() {
    std::set<std::string> used, trained, fixed;
    model.walk([&](ReadOp read) {
      used.insert(read.getParameter().str());
      if (!llvm::all_of(read->getUsers(), llvm::IsaPred<nn::DetachOp>))
        trained.insert(read.getParameter().str());
    });
    model.walk(
        [&](WriteOp write) { fixed.insert(write.getParameter().str()); });
    std::erase_if(
        stored, [&](const auto &entry) { return !used.contains(entry.first); });
    for (const std::string &pattern : options.frozen) {
      llvm::Regex regex(pattern);
      auto matching = llvm::make_filter_range(
          used, [&](const std::string &name) { return regex.match(name); });
      if (!regex.isValid() || matching.empty())
        fail("--freeze: the regular expression '", pattern,
             "' matches no weight");
      fixed.insert(matching.begin(), matching.end());
    }
    SmallVector<mlir::Attribute> names;
    for (const auto &[name, data] : stored) {
      Type type = emitter.type(data->shape, data->element);
      b.create<ParameterOp>(
          nowhere, TypeRange(), ValueRange(),
          ArrayRef{b.getNamedAttr("sym_name", b.getStringAttr(name)),
                   b.getNamedAttr("type", TypeAttr::get(type))});
      if (data->element != Element::F32 || !trained.contains(name) ||
          fixed.contains(name))
        continue;
      if (looksLikeMask(*data))
        notes.push_back("'" + name + "' looks like a mask, so it is frozen");
      else
        names.push_back(FlatSymbolRefAttr::get(b.getContext(), name));
    }
    noteSharing(names);
    if (names.empty())
      fail("it has no weight to train: no initializer of floats, other than "
           "scalars and frozen ones, reaches an output");
    return names;
  }

  /// An exporter may have merged weights that only started out equal.
  void noteSharing(ArrayRef<mlir::Attribute> trained) {
    SmallVector<StringRef> shared;
    for (ReadOp read : model.getFunction(Purpose::Train).getOps<ReadOp>())
      if (llvm::is_contained(trained, read.getParameterAttr()) &&
          !llvm::all_equal(
              llvm::map_to_vector(read->getUsers(), [](Operation *user) {
                return user->getLoc();
              })))
        shared.push_back(read.getParameter());
    if (!shared.empty())
      notes.push_back("several nodes share each of these weights, which train "
                      "as tied ones: " +
                      llvm::join(shared, ", "));
  }

  void addOptimizer(ArrayRef<mlir::Attribute> weights) {
    SmallVector<StringRef> words;
    llvm::SplitString(options.optimizer, words, " ,");
    std::optional<Algorithm> algorithm =
        symbolizeAlgorithm(words.empty() ? "" : words.front().lower());
    if (!algorithm || algorithm == Algorithm::Custom)
      fail("--optimizer must start with sgd, adam, adamw or rmsprop, not '",
           options.optimizer, "'");
    NamedAttrList settings;
    for (StringRef word : llvm::drop_begin(words)) {
      auto [name, text] = splitSetting(word, "--optimizer");
      double number = 0;
      if (name.empty() ||
          (text != "true" && text != "false" && text.getAsDouble(number)))
        fail("--optimizer: '", word.str(), "' needs a number, true or false");
      if (text == "true" || text == "false")
        settings.set(name, b.getBoolAttr(text == "true"));
      else
        settings.set(name, b.getF64FloatAttr(number));
    }
    b.create<OptimizerOp>(nowhere, *algorithm,
                          settings.getDictionary(b.getContext()),
                          b.getArrayAttr(weights));
  }

  std::string writeWeights(const std::string &mark) const {
    static constexpr const char *typeNames[] = {"F32", "I64", "I32", "BOOL"};
    std::vector<SafetensorsLayout::Tensor> tensors;
    for (const auto &[name, data] : stored) {
      if (!llvm::json::isUTF8(name))
        fail("the name of the weight '", name, "' is not UTF-8");
      tensors.push_back({name, typeNames[static_cast<int>(data->element)],
                         byteWidth(data->element), data->shape});
    }
    SafetensorsLayout layout(tensors, mark);
    std::string file = layout.header;
    file.resize(layout.fileBytes);
    for (auto [offset, entry] : llvm::zip_equal(layout.offsets, stored))
      llvm::copy(entry.second->bytes, file.begin() + offset);
    return file;
  }

  const Graph &graph;
  const OnnxOptions &options;
  Emitter emitter;
  OpBuilder &b;
  Location nowhere;
  OwningOpRef<ModuleOp> module;
  ModelOp model;
  /// Those of the graph's inputs.
  std::vector<Shape> shapes;
  Stored stored;
};

} // namespace
} // namespace epl::onnx

llvm::FailureOr<epl::ImportedModel>
epl::importOnnx(const std::string &path, const OnnxOptions &options) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<EPLDialect, nn::NNDialect>();
  onnx::Network network;
  onnx::Importer importer(network, options, context);
  try {
    network = onnx::readNetwork(path);
    onnx::upgradeNodes(network);
    onnx::checkOperations(network);
    ImportedModel imported = importer.run();
    if (network.convertedFloats)
      importer.notes.emplace_back("all floats were converted to 32 bits");
    for (const std::string &note : importer.notes)
      llvm::WithColor::note() << note << "\n";
    return imported;
  } catch (const std::runtime_error &error) {
    llvm::WithColor::error() << path << ": " << error.what() << "\n";
    if (importer.replacedBatch)
      llvm::WithColor::note()
          << "the file fixes a batch of " << *importer.replacedBatch
          << ", which its shapes may rely on; export it with a dynamic batch "
             "axis, or at the size that you want\n";
    return failure();
  }
}
