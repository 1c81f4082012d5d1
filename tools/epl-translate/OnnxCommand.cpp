#include "OnnxCommand.h"

#include "epl/Support/Files.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/WithColor.h"

#include <filesystem>

using namespace llvm;

namespace epl {

constexpr size_t lengthBytes = sizeof(uint64_t);

static bool holdsOtherWeights(StringRef path, const ImportedModel &model) {
  if (!sys::fs::exists(path))
    return false;
  auto file = MemoryBuffer::getFile(path);
  if (!file)
    return true;
  StringRef held = (*file)->getBuffer();
  auto dataOf = [](StringRef bytes) {
    return bytes.size() < lengthBytes
               ? bytes
               : bytes.drop_front(lengthBytes)
                     .substr(support::endian::read64le(bytes.data()));
  };
  return !held.substr(lengthBytes).starts_with(model.mark) &&
         dataOf(held) != dataOf(model.weights);
}

static bool isSamePlace(StringRef a, StringRef b) {
  namespace fs = std::filesystem;
  if (a.empty())
    return false;
  std::error_code error;
  return sys::fs::equivalent(a, b) ||
         (fs::weakly_canonical(fs::absolute(a.str(), error), error) ==
              fs::weakly_canonical(fs::absolute(b.str(), error), error) &&
          !error);
}

OnnxCommand::OnnxCommand()
    : imports("import-onnx", cl::cat(category),
              cl::desc("Turn an ONNX network into a model and its weights")),
      loss(
          "loss", cl::cat(category), cl::desc("The loss to train on"),
          cl::values(
              clEnumValN(OnnxLoss::CrossEntropy, "cross-entropy",
                         "of class numbers; the default"),
              clEnumValN(OnnxLoss::BinaryCrossEntropy, "binary-cross-entropy",
                         "of labels from 0 to 1"),
              clEnumValN(OnnxLoss::SquaredError, "mse", "mean squared error"),
              clEnumValN(OnnxLoss::AbsoluteError, "l1", "mean absolute error"),
              clEnumValN(OnnxLoss::Output, "output",
                         "the output's mean; the default for one named loss"))),
      lossOutput(
          "loss-output", cl::cat(category), cl::value_desc("name"),
          cl::desc("The output that the loss takes; by default the first")),
      label("label", cl::cat(category), cl::value_desc("name"),
            cl::init("label"), cl::desc("The column of labels")),
      optimizer("optimizer", cl::cat(category), cl::init("adam"),
                cl::desc("With its settings, as in 'sgd lr=0.1 momentum=0.9'")),
      weights("weights-output", cl::cat(category), cl::value_desc("file"),
              cl::desc("By default weights.safetensors, beside the model")),
      clipNorm("clip-norm", cl::cat(category),
               cl::desc("The limit of the gradients' global L2 norm")),
      batchSize("batch-size", cl::cat(category),
                cl::desc("The examples of one step, over all devices")),
      dimensions("dim", cl::cat(category), cl::value_desc("name=size"),
                 cl::CommaSeparated,
                 cl::desc("The size of an input's named dimension")),
      frozen("freeze", cl::cat(category), cl::value_desc("regex"),
             cl::desc("Weights that do not train")),
      trainingMode("training-mode", cl::cat(category),
                   cl::desc("Train with dropout and batch statistics, even if "
                            "the file is in inference mode")) {}

bool OnnxCommand::isRequested() const {
  return any_of(cl::getRegisteredOptions(), [&](const auto &entry) {
    return entry.second->getNumOccurrences() > 0 &&
           is_contained(entry.second->Categories, &category);
  });
}

LogicalResult OnnxCommand::run(const std::string &input,
                               const std::string &output) const {
  SmallString<128> weightsPath(weights);
  if (weights.empty() && output != "-") {
    weightsPath = sys::path::parent_path(output);
    sys::path::append(weightsPath, "weights.safetensors");
  }
  const char *problem = nullptr;
  if (!imports)
    problem = "the ONNX import options need --import-onnx";
  else if (input == "-")
    problem = "name the ONNX file to import";
  else if (batchSize.getNumOccurrences() > 0 && batchSize < 1)
    problem = "--batch-size must be positive";
  else if (sys::fs::equivalent(input, output) ||
           sys::fs::equivalent(input, weightsPath) ||
           isSamePlace(weightsPath, output))
    problem = "the network, the model and the weights need three files";
  if (problem) {
    WithColor::error() << problem << "\n";
    return failure();
  }

  auto ifGiven = [](const auto &flag) {
    return flag.getNumOccurrences() > 0 ? std::optional(flag.getValue())
                                        : std::nullopt;
  };
  FailureOr<ImportedModel> model =
      importOnnx(input, {.loss = ifGiven(loss),
                         .lossOutput = lossOutput,
                         .label = label,
                         .optimizer = optimizer,
                         .clipNorm = ifGiven(clipNorm),
                         .batchSize = ifGiven(batchSize),
                         .dimensions = {dimensions.begin(), dimensions.end()},
                         .frozen = {frozen.begin(), frozen.end()},
                         .trainingMode = trainingMode,
                         .modelFileName = sys::path::filename(output).str()});
  if (failed(model))
    return failure();
  if (weights.empty() && holdsOtherWeights(weightsPath, *model)) {
    WithColor::error() << "'" << weightsPath << "' holds other weights than "
                       << "those imported for '" << output << "'; move it, or "
                       << "name the file to write with --weights-output\n";
    return failure();
  }
  if (weightsPath.empty())
    WithColor::note() << "without -o or --weights-output, no weights are "
                         "written\n";
  else if (failed(writeOutput(weightsPath, model->weights)))
    return failure();
  return writeOutput(output, model->mlir);
}

} // namespace epl
