// Compiles a program's kernels for NVIDIA's GPUs, and embeds them in an
// executable for the host.

#include "../Host/Backend.h"
#include "Backend.h"
#include "Blocks.h"
#include "epl/Transforms/Utils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Threading.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/IR/Intrinsics.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace llvm;

namespace epl::codegen {
namespace cuda {

/// The oldest that CUDA 13 supports.
constexpr int oldestArch = 75;

static Expected<std::set<int>> parseArchs(ArrayRef<std::string> names) {
  std::set<int> archs;
  for (StringRef name : names) {
    int arch = 0;
    if (!name.starts_with("sm_") || name.drop_front(3).getAsInteger(10, arch) ||
        arch < oldestArch)
      return createStringError("--arch takes names from sm_75 on, such as "
                               "sm_80,sm_90, not '" +
                               name + "'");
    archs.insert(arch);
  }
  return archs.empty() ? std::set{80, 90} : archs;
}

static Expected<schema::Integers> parseVisibleDevices(StringRef list) {
  SmallVector<StringRef> words;
  if (!list.empty())
    list.split(words, ',');
  SetVector<uint16_t> devices;
  for (StringRef word : words)
    if (uint16_t device = 0;
        word.trim().getAsInteger(10, device) || !devices.insert(device))
      return createStringError("cluster.run_visible_devices takes the numbers "
                               "of different GPUs, such as 0,2, not '" +
                               list + "'");
  return schema::Integers(devices.begin(), devices.end());
}

static std::unique_ptr<TargetMachine> gpuMachine(int arch) {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  Triple triple("nvptx64-nvidia-cuda");
  std::string problem;
  // The default options fuse no multiplication with an addition.
  return std::unique_ptr<TargetMachine>(
      TargetRegistry::lookupTarget(triple, problem)
          ->createTargetMachine(triple, "sm_" + std::to_string(arch), "+ptx80",
                                TargetOptions(), std::nullopt));
}

static bool isKernel(const Function &function) {
  return function.getCallingConv() == CallingConv::PTX_Kernel;
}

/// Adds the runtime's kernels and libdevice, all to be inlined.
static Error linkLibraries(Module &kernels, const StringSet<> &needed,
                           ArrayRef<std::string> paths) {
  // That of libdevice is only approximate.
  if (Function *root = kernels.getFunction("__nv_sqrtf")) {
    root->replaceAllUsesWith(Intrinsic::getOrInsertDeclaration(
        &kernels, Intrinsic::sqrt, root->getReturnType()));
    root->eraseFromParent();
  }
  for (const std::string &path : paths) {
    SMDiagnostic problem;
    std::unique_ptr<Module> library =
        getLazyIRFileModule(path, problem, kernels.getContext());
    if (!library)
      return createStringError(path + ": " + problem.getMessage());
    library->setTargetTriple(kernels.getTargetTriple());
    library->setDataLayout(kernels.getDataLayout());
    for (Function &function : *library)
      if (StringRef name = function.getName();
          isKernel(function) &&
          needed.contains(name.substr(name.find('_') + 1)))
        kernels.getOrInsertFunction(function.getName(),
                                    function.getFunctionType());
    if (Linker::linkModules(kernels, std::move(library),
                            Linker::LinkOnlyNeeded))
      return createStringError("cannot link " + path);
  }
  for (Function &function : kernels) {
    function.removeFnAttr("target-cpu");
    function.removeFnAttr("target-features");
    if (function.isDeclaration() || isKernel(function))
      continue;
    function.setLinkage(GlobalValue::InternalLinkage);
    function.removeFnAttr(Attribute::NoInline);
    function.addFnAttr(Attribute::AlwaysInline);
  }
  return Error::success();
}

namespace {

class Compiler {
public:
  Compiler(mlir::ModuleOp module, const CudaOptions &options)
      : module(module), options(options), level(options.host.level) {}

  mlir::FailureOr<std::string> compile() {
    Config config;
    for (ModelOp model : module.getOps<ModelOp>())
      if (failed(readConfig(model, config)))
        return failure();
    if (Error error = prepare(config))
      return fail(std::move(error));
    selectCuda(module);
    module->setAttr("exec.archs",
                    mlir::DenseI64ArrayAttr::get(
                        module.getContext(),
                        SmallVector<int64_t>(archs.begin(), archs.end())));
    mlir::FailureOr<exec::ProgramOp> program = lowerToProgram(module);
    if (failed(program) || failed(checkMemoryLimit(*program, config)))
      return failure();
    if (level == Level::Exec)
      return toText(module);

    manifest = describe(*program);
    describeKernels(*program);
    mlir::FailureOr<std::string> code = compileKernels(*program);
    if (failed(code) || (level > Level::Manifest && level < Level::Object))
      return code;
    if (Error error = embedImages(*code))
      return fail(std::move(error));
    manifest.program.gpu = std::move(gpu);
    return compileHost(*program, std::move(manifest), options.host);
  }

private:
  mlir::LogicalResult fail(Error error) {
    return reportFailure(module.getContext(), std::move(error));
  }

  std::string runtimeKernels() const {
    return options.host.libraryFolder + "/epl_cuda_kernels.bc";
  }

  /// Settles what can be wrong before any time is spent.
  Error prepare(const Config &config) {
    if (Error error = parseArchs(options.archs).moveInto(archs))
      return error;
    if (Error error =
            parseVisibleDevices(config.get("cluster.run_visible_devices"))
                .moveInto(gpu.visibleDevices))
      return error;
    gpu.tf32 = options.allowsTf32;
    if (is_contained({Level::Exec, Level::Gpu, Level::Nvvm}, level))
      return Error::success();
    if (Error error = Toolkit::find().moveInto(toolkit))
      return error;
    if (sys::fs::exists(runtimeKernels()))
      return Error::success();
    return createStringError(
        "this EPL was built without CUDA: install the CUDA 13 toolkit with "
        "cuBLAS, cuDNN 9 and NCCL, put nvcc on the PATH, and build EPL afresh");
  }

  /// The planner has measured the CPU target's arena, which can be smaller.
  static mlir::LogicalResult checkMemoryLimit(exec::ProgramOp program,
                                              const Config &config) {
    int64_t most = 0;
    for (auto [stage, bytes] :
         llvm::enumerate(program.getArenaAttr().asArrayRef()))
      most = std::max(most, bytes - predictBytesOf(program, stage));
    if (config.get("cluster.memory_limit").empty() ||
        most <= config.getInteger("cluster.memory_limit"))
      return success();
    return mlir::emitError(program.getLoc())
           << "on a GPU this plan needs " << most
           << " bytes, more than cluster.memory_limit; parallelize it again "
              "with a limit that is lower by the difference";
  }

  void describeKernels(exec::ProgramOp program) {
    for (auto kernel : program.getOps<mlir::func::FuncOp>()) {
      auto threads = kernel->getAttrOfType<mlir::IntegerAttr>(threadsAttrName);
      gpu.kernels.push_back(
          {kernel.getName().str(), threads ? threads.getInt() : 0});
    }
  }

  /// One PTX serves all architectures, so it is for the oldest.
  int ptxArch() const { return *archs.begin() < 80 ? oldestArch : 80; }

  /// The text of the level that was asked for, or else the PTX.
  mlir::FailureOr<std::string> compileKernels(exec::ProgramOp program) {
    mlir::OwningOpRef<mlir::ModuleOp> outlined = outlineKernels(program);
    if (level == Level::Gpu)
      return toText(*outlined);
    if (failed(lowerToNvvm(*outlined)))
      return failure();
    if (level == Level::Nvvm)
      return toText(*outlined);

    LLVMContext context;
    std::unique_ptr<Module> kernels = translateNvvm(*outlined, context);
    if (!kernels)
      return failure();
    std::unique_ptr<TargetMachine> machine = gpuMachine(ptxArch());
    kernels->setTargetTriple(machine->getTargetTriple());
    kernels->setDataLayout(machine->createDataLayout());
    if (Error error =
            linkLibraries(*kernels, runtimeKernelsOf(program, ptxArch()),
                          {runtimeKernels(), toolkit->libdevice()}))
      return fail(std::move(error));
    // A merged kernel's few branches need no indirect jump.
    for (llvm::Function &kernel : *kernels)
      kernel.addFnAttr("no-jump-tables", "true");
    optimize(*kernels, *machine);
    if (level == Level::LLVM)
      return toText(*kernels);
    return generate(*kernels, *machine, CodeGenFileType::AssemblyFile);
  }

  schema::GpuImage embed(int arch, StringRef image) {
    schema::GpuImage place{arch, std::ssize(manifest.constants),
                           std::ssize(image)};
    manifest.constants += image;
    manifest.constants += '\0';
    return place;
  }

  Error embedImages(StringRef ptx) {
    std::vector<int> list(archs.begin(), archs.end());
    std::vector<std::optional<Expected<std::string>>> cubins(list.size());
    mlir::parallelFor(module.getContext(), 0, list.size(), [&](size_t i) {
      cubins[i].emplace(toolkit->assemble(ptx, list[i]));
    });
    gpu.ptx = embed(ptxArch(), ptx);
    Error errors = Error::success();
    for (auto [arch, cubin] : zip(list, cubins)) {
      if (*cubin)
        gpu.cubins.push_back(embed(arch, **cubin));
      else
        errors = joinErrors(std::move(errors), cubin->takeError());
    }
    return errors;
  }

  mlir::ModuleOp module;
  const CudaOptions &options;
  const Level level;
  std::set<int> archs;
  std::optional<Toolkit> toolkit;
  Manifest manifest;
  schema::Gpu gpu;
};

} // namespace
} // namespace cuda

mlir::FailureOr<std::string> compileForCuda(mlir::ModuleOp module,
                                            const CudaOptions &options) {
  return cuda::Compiler(module, options).compile();
}

} // namespace epl::codegen
