// epl-translate --import-onnx, and its flags.

#ifndef EPL_TOOLS_EPL_TRANSLATE_ONNXCOMMAND_H
#define EPL_TOOLS_EPL_TRANSLATE_ONNXCOMMAND_H

#include "epl/Import/Onnx.h"
#include "llvm/Support/CommandLine.h"

namespace epl {

class OnnxCommand {
public:
  OnnxCommand();

  /// Whether the user gave any of its flags.
  bool isRequested() const;
  llvm::LogicalResult run(const std::string &input,
                          const std::string &output) const;

  llvm::cl::OptionCategory category{"ONNX import options"};

private:
  llvm::cl::opt<bool> imports;
  llvm::cl::opt<OnnxLoss> loss;
  llvm::cl::opt<std::string> lossOutput, label, optimizer, weights;
  llvm::cl::opt<double> clipNorm;
  llvm::cl::opt<int64_t> batchSize;
  llvm::cl::list<std::string> dimensions, frozen;
  llvm::cl::opt<bool> trainingMode;
};

} // namespace epl

#endif // EPL_TOOLS_EPL_TRANSLATE_ONNXCOMMAND_H
