// Turns a parallelised model into an executable, or reports on it.

#include "Bundle.h"
#include "OnnxCommand.h"
#include "epl/Codegen/Codegen.h"
#include "epl/Report/Report.h"
#include "epl/Support/Files.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace epl::codegen;
using epl::ReportFormat;
namespace cl = llvm::cl;

namespace {

enum class Target : uint8_t { Cpu, Cuda };

struct Options {
  cl::OptionCategory category{"epl-translate options"};
  cl::opt<std::string> input{cl::Positional, cl::desc("<parallel.mlir>"),
                             cl::init("-"), cl::cat(category)};
  cl::opt<std::string> output{"o", cl::desc("Output file"),
                              cl::value_desc("file"), cl::init("-"),
                              cl::cat(category)};
  cl::opt<Target> target{
      "target", cl::desc("Compile for"), cl::cat(category),
      cl::values(clEnumValN(Target::Cpu, "cpu", "CPU kernels, with MPI"),
                 clEnumValN(Target::Cuda, "cuda", "NVIDIA's GPUs, with NCCL"))};
  cl::list<std::string> archs{
      "arch", cl::CommaSeparated, cl::value_desc("list"), cl::cat(category),
      cl::desc("The GPUs to make cubins for; by default sm_80,sm_90")};
  cl::opt<bool> tf32{
      "tf32", cl::cat(category),
      cl::desc("Let a GPU round the f32 factors of products to TF32")};
  cl::opt<std::string> cpu{
      "mcpu", cl::value_desc("name"), cl::cat(category),
      cl::desc("The CPU, such as x86-64-v3; by default this machine's")};
  cl::opt<Level> level{
      "emit", cl::desc("Stop at this level"), cl::init(Level::Executable),
      cl::cat(category),
      cl::values(
          clEnumValN(Level::Exec, "exec", "the exec dialect, with its kernels"),
          clEnumValN(Level::Manifest, "manifest", "what the runtime reads"),
          clEnumValN(Level::Gpu, "gpu", "a GPU's kernels in the gpu dialect"),
          clEnumValN(Level::Nvvm, "nvvm", "those in the NVVM dialect"),
          clEnumValN(Level::LLVM, "llvm", "optimised LLVM IR"),
          clEnumValN(Level::Assembly, "asm", "assembly, or PTX"),
          clEnumValN(Level::Object, "object", "an object file"),
          clEnumValN(Level::Executable, "executable", "the default"))};
  cl::opt<ReportFormat> format{
      "report", cl::desc("Tell what each device computes, sends and holds"),
      cl::cat(category),
      cl::values(clEnumValN(ReportFormat::Text, "text", "for people"),
                 clEnumValN(ReportFormat::Json, "json", "for programs"),
                 clEnumValN(ReportFormat::Html, "html", "a page with charts"))};
  cl::opt<std::string> bundle{
      "bundle", cl::ValueOptional, cl::value_desc("folder"), cl::cat(category),
      cl::desc("Write a folder, by default that of -o, with the executable and "
               "the libraries that it needs")};
  cl::opt<bool> shared{
      "shared", cl::cat(category),
      cl::desc("Write a shared library, which a running trainer can load")};
  epl::OnnxCommand onnx;

  bool bundles() const { return bundle.getNumOccurrences() > 0; }
  bool reports() const { return format.getNumOccurrences() > 0; }
};

} // namespace

static LogicalResult check(const Options &options) {
  const char *problem = nullptr;
  if (options.onnx.isRequested()) {
    if (options.reports() || options.bundles() ||
        options.target.getNumOccurrences() > 0)
      problem = "import first, then run epl-opt --parallelize, then compile";
  } else if (options.bundles() &&
             (options.reports() || options.level != Level::Executable ||
              options.bundle.empty() == (options.output == "-")))
    problem =
        "--bundle takes a --target and one folder, and no --report or --emit";
  else if (options.shared && (options.reports() || options.bundles() ||
                              options.level != Level::Executable))
    problem = "--shared takes no --report, --bundle or --emit";
  else if (options.reports() && options.level.getNumOccurrences() > 0)
    problem = "give --report or --emit, not both";
  else if (!options.reports() && options.target.getNumOccurrences() == 0)
    problem = "say what to make: --target=cpu or --report=text";
  else if (!options.reports() && options.level >= Level::Object &&
           options.output.getNumOccurrences() == 0 && !options.bundles())
    problem = "name the file to make with -o";
  else if (options.target != Target::Cuda &&
           (options.tf32 || !options.archs.empty()))
    problem = "--arch and --tf32 go with --target=cuda";
  else if (llvm::sys::fs::is_regular_file(options.input) &&
           llvm::sys::fs::equivalent(options.input, options.output))
    problem = "-o would overwrite the input; name another file";
  if (problem)
    llvm::WithColor::error() << problem << "\n";
  return failure(problem != nullptr);
}

static std::string libraryFolder(const char *argv0) {
  static int anchor = 0;
  std::string tool = llvm::sys::fs::getMainExecutable(argv0, &anchor);
  return (llvm::sys::path::parent_path(tool) + "/../lib").str();
}

static FailureOr<std::string> compile(ModuleOp module, const Options &options,
                                      const char *argv0) {
  CpuOptions host{options.cpu, options.level, libraryFolder(argv0),
                  options.shared};
  if (options.target == Target::Cuda)
    return compileForCuda(
        module,
        {host, {options.archs.begin(), options.archs.end()}, options.tf32});
  return compileForCpu(module, host);
}

static LogicalResult translate(const Options &options, const char *argv0) {
  if (options.onnx.isRequested())
    return options.onnx.run(options.input, options.output);
  std::unique_ptr<llvm::MemoryBuffer> input = epl::readInput(options.input);
  if (!input)
    return failure();
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(input), SMLoc());
  SourceMgrDiagnosticHandler diagnostics(sources, &context);
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, &context);
  if (!module)
    return failure();

  if (options.target == Target::Cuda)
    selectCuda(*module);
  FailureOr<std::string> result = options.reports()
                                      ? report(*module, options.format)
                                      : compile(*module, options, argv0);
  if (failed(result))
    return failure();
  if (options.bundles())
    return epl::writeBundle(options.bundle.empty() ? options.output
                                                   : options.bundle,
                            std::move(*result));
  return epl::writeOutput(options.output, *result,
                          /*executable=*/!options.reports() &&
                              options.level == Level::Executable);
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  Options options;
  registerAsmPrinterCLOptions();
  cl::HideUnrelatedOptions({&options.category, &options.onnx.category});
  cl::ParseCommandLineOptions(argc, argv, "EPL's code generator\n");
  return failed(check(options)) || failed(translate(options, argv[0]))
             ? EXIT_FAILURE
             : EXIT_SUCCESS;
}
