// epl-interpret: runs a model, in any form, through the reference interpreter.

#include "Files.h"

#include "Support/Messages.h"

#include "mlir/IR/Diagnostics.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SourceMgr.h"

using namespace epl;
using namespace epl::interpreter;
namespace cl = llvm::cl;

namespace {

constexpr const char *overview =
    "Runs a model in float64, with all of its devices in one process.\n\n"
    "  Step k takes the k-th batch of the data. The output file holds\n"
    "  output/NAME, stacked over the steps; gradient/NAME, of the last step;\n"
    "  and state/NAME, each whole parameter's final value.\n";

struct Options {
  cl::OptionCategory category{"Options"};
  cl::opt<std::string> model{cl::Positional, cl::Required, cl::cat(category),
                             cl::desc("<model>")};
  cl::opt<std::string> weights{
      "weights", cl::value_desc("file"), cl::cat(category),
      cl::desc("Starting values; the rest come from their initialisers")};
  cl::opt<std::string> data{"data", cl::value_desc("file"), cl::cat(category),
                            cl::desc("One column for each input")};
  cl::opt<std::string> output{"output", cl::Required, cl::value_desc("file"),
                              cl::cat(category),
                              cl::desc("The safetensors file to write")};
  cl::opt<std::string> function{"function", cl::init("train"),
                                cl::cat(category),
                                cl::desc("train, evaluate or predict")};
  cl::opt<unsigned> steps{"steps", cl::init(1), cl::cat(category),
                          cl::desc("How many batches to run")};
  cl::opt<uint64_t> seed{"seed", cl::init(0), cl::cat(category),
                         cl::desc("The seed of dropout and initialisers")};
  cl::opt<unsigned> validRows{
      "valid-rows", cl::cat(category),
      cl::desc("How many rows of each batch a padded function should count")};
};

FunctionOp chooseFunction(ModelOp model, const std::string &name) {
  std::optional<Purpose> purpose = symbolizePurpose(name);
  if (!purpose)
    runtime::fail("--function takes train, evaluate or predict, not ",
                  runtime::quote(name));
  FunctionOp function = model.getFunction(*purpose);
  if (!function)
    runtime::fail("the model has no function ", runtime::quote(name));
  return function;
}

int64_t chooseValidRows(FunctionOp function, const Options &options) {
  int64_t rows = function->getParentOfType<ModelOp>().getBatchSize();
  if (options.validRows.getNumOccurrences() == 0)
    return rows;
  if (options.validRows < 1 || options.validRows > rows)
    runtime::fail("--valid-rows must be from 1 to ", rows);
  if (options.validRows < rows && !function.getPadded())
    runtime::fail("--valid-rows needs a padded function, but ",
                  runtime::quote(options.function), " takes whole batches");
  return options.validRows;
}

std::unique_ptr<runtime::SafetensorsReader> open(const std::string &path) {
  return path.empty() ? nullptr
                      : std::make_unique<runtime::SafetensorsReader>(path);
}

/// Sets entry `index` of a stack of `count` tensors, which it creates at first.
void stack(NamedTensors &stacks, const std::string &name, const Tensor &tensor,
           int64_t index, int64_t count) {
  llvm::SmallVector<int64_t> shape = {count};
  llvm::append_range(shape, tensor.shape());
  stacks.try_emplace(name, tensor.type.clone(shape))
      .first->second.put(
          tensor, stridedOffsets({tensor.size()}, {1}, index * tensor.size()));
}

mlir::LogicalResult interpret(ModelOp model, const Options &options) {
  if (options.steps == 0)
    runtime::fail("--steps must be at least 1");
  FunctionOp function = chooseFunction(model, options.function);
  Purpose purpose = function.getPurpose();
  RunValues values{.seed = options.seed,
                   .validRows = chooseValidRows(function, options)};
  NamedTensors state =
      loadState(model, open(options.weights).get(), options.seed);
  auto data = open(options.data);

  NamedTensors results;
  for (int64_t index = 0; index < options.steps; ++index) {
    values.step = function.isStep() ? index + 1 : 0;
    mlir::FailureOr<StepResult> step =
        runFunction(model, purpose, state,
                    loadBatch(model, purpose, data.get(), index), values);
    if (mlir::failed(step))
      return mlir::failure();
    for (const auto &[name, tensor] : step->outputs)
      stack(results, "output/" + name, tensor, index, options.steps);
    for (auto &[name, tensor] : step->gradients)
      results.insert_or_assign("gradient/" + name, std::move(tensor));
    for (auto &[name, tensor] : step->written)
      state.at(name) = std::move(tensor);
  }
  for (auto &[name, tensor] : state)
    results.emplace("state/" + name, std::move(tensor));
  saveTensors(results, options.output);
  return mlir::success();
}

} // namespace

int main(int argc, char **argv) try {
  Options options;
  cl::HideUnrelatedOptions(options.category);
  cl::ParseCommandLineOptions(argc, argv, overview);

  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<EPLDialect>();
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  mlir::SourceMgrDiagnosticHandler handler(sources, &context);
  auto module =
      mlir::parseSourceFile<mlir::ModuleOp>(options.model, sources, &context);
  ModelOp model = module ? findModel(*module) : nullptr;
  return model && mlir::succeeded(interpret(model, options)) ? 0 : 1;
} catch (const std::bad_alloc &) {
  runtime::printError("the model's tensors do not fit in memory");
  return 1;
} catch (const std::exception &error) {
  runtime::printError(error.what());
  return 1;
}
