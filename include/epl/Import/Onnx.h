// Turns an ONNX network into a model that trains.

#ifndef EPL_IMPORT_ONNX_H
#define EPL_IMPORT_ONNX_H

#include "llvm/Support/LogicalResult.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace epl {

enum class OnnxLoss : uint8_t {
  CrossEntropy,
  BinaryCrossEntropy,
  SquaredError,
  AbsoluteError,
  /// The network computes its own.
  Output,
};

struct OnnxOptions {
  /// By default `Output` if there is one named "loss", or else `CrossEntropy`.
  std::optional<OnnxLoss> loss;
  /// The output that the loss takes; by default "loss" or the first.
  std::string lossOutput;
  std::string label = "label";
  /// An algorithm, then `setting=value` words.
  std::string optimizer = "adam";
  std::optional<double> clipNorm;
  std::optional<int64_t> batchSize;
  /// `name=size` for the inputs' named dimensions.
  std::vector<std::string> dimensions;
  /// Regular expressions for the names of weights that do not train.
  std::vector<std::string> frozen;
  /// Dropout and batch norm train even if the file has them in inference mode.
  bool trainingMode = false;
  /// Of the file that the model goes to.
  std::string modelFileName;
};

struct ImportedModel {
  std::string mlir;
  /// A safetensors file.
  std::string weights;
  /// The start of its JSON header, which names the model's file. Tools that
  /// write the weights anew, as training does, leave that out.
  std::string mark;
};

/// Errors and notes go to standard error.
llvm::FailureOr<ImportedModel> importOnnx(const std::string &path,
                                          const OnnxOptions &options);

} // namespace epl

#endif // EPL_IMPORT_ONNX_H
