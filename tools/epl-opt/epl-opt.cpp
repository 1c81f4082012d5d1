// Runs passes on a model, as mlir-opt does.

#include "epl/Codegen/Codegen.h"
#include "epl/Pipelines/Parallelize.h"
#include "epl/Support/Files.h"
#include "epl/Transforms/Passes.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;

namespace epl {
#define GEN_PASS_REGISTRATION
#include "epl/Transforms/Passes.h.inc"
} // namespace epl

static llvm::cl::Option &optionNamed(StringRef name) {
  return *llvm::cl::getRegisteredOptions().lookup(name);
}

static void setDefault(StringRef name, StringRef value) {
  if (optionNamed(name).getNumOccurrences() == 0)
    optionNamed(name).addOccurrence(0, name, value);
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  DialectRegistry registry;
  epl::codegen::registerDialects(registry);
  registerCanonicalizerPass();
  registerCSEPass();
  epl::registerEPLPasses();
  epl::codegen::registerPasses();
  epl::registerParallelizePipeline();

  auto [inputPath, outputPath] =
      registerAndParseCLIOptions(argc, argv, "EPL's optimizer\n", registry);
  // Later errors, even those of the running job, should still name the user's
  // lines. Only on standard output, which people read, are locations left out.
  if (outputPath != "-")
    setDefault("mlir-print-debuginfo", "true");
  // It verifies after each phase; after each pass would take a third longer.
  if (optionNamed("parallelize").getNumOccurrences() > 0)
    setDefault("verify-each", "false");
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(
        MlirOptMain(llvm::outs(), /*buffer=*/nullptr, registry, config));

  std::unique_ptr<llvm::MemoryBuffer> input = epl::readInput(inputPath);
  if (!input)
    return EXIT_FAILURE;
  std::string text;
  llvm::raw_string_ostream stream(text);
  return asMainReturnCode(
      failure(failed(MlirOptMain(stream, std::move(input), registry, config)) ||
              failed(epl::writeOutput(outputPath, text))));
}
