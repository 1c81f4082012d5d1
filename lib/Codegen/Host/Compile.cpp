// Compiles a program's kernels for a CPU, with the symbols of Runtime/Abi.h.

#include "../Target.h"
#include "Backend.h"
#include "epl/Support/Config.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/SubtargetFeature.h"

using namespace llvm;

namespace epl::codegen {

static Expected<std::unique_ptr<TargetMachine>> machineFor(StringRef cpu) {
  InitializeNativeTarget();
  InitializeNativeTargetAsmPrinter();
  Triple triple(sys::getProcessTriple());
  std::string problem;
  const llvm::Target *target = TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    return createStringError(problem);

  SubtargetFeatures features;
  if (cpu.empty() || cpu == "native") {
    cpu = sys::getHostCPUName();
    for (const auto &[name, present] : sys::getHostCPUFeatures())
      features.AddFeature(name, present);
  }
  std::unique_ptr<MCSubtargetInfo> generic(
      target->createMCSubtargetInfo(triple.str(), "", ""));
  if (!generic->isCPUStringValid(cpu))
    return createStringError(
        "--mcpu: unknown CPU '" + cpu + "'" +
        suggestNearest(cpu,
                       map_to_vector(generic->getAllProcessorDescriptions(),
                                     [](const auto &each) -> StringRef {
                                       return each.Key;
                                     })));
  std::unique_ptr<MCSubtargetInfo> chosen(
      target->createMCSubtargetInfo(triple.str(), cpu, features.getString()));
  if (triple.isX86() && !chosen->checkFeatures("+64bit"))
    return createStringError("--mcpu: '" + cpu + "' is no 64-bit CPU");
  return std::unique_ptr<TargetMachine>(target->createTargetMachine(
      triple, cpu, features.getString(), TargetOptions(), Reloc::PIC_));
}

/// Gives a kernel, which runs one task, the signature of an EplKernel.
static Function *wrap(Function *kernel) {
  LLVMContext &context = kernel->getContext();
  IRBuilder<> b(context);
  Function *wrapper = Function::Create(
      FunctionType::get(b.getVoidTy(),
                        {b.getPtrTy(), b.getInt64Ty(), b.getInt64Ty()}, false),
      GlobalValue::InternalLinkage, kernel->getName() + ".tasks",
      kernel->getParent());
  auto *entry = BasicBlock::Create(context, "entry", wrapper);
  auto *test = BasicBlock::Create(context, "test", wrapper);
  auto *body = BasicBlock::Create(context, "body", wrapper);
  auto *done = BasicBlock::Create(context, "done", wrapper);

  b.SetInsertPoint(entry);
  SmallVector<Value *> arguments;
  for (Argument &buffer : drop_end(kernel->args())) {
    buffer.addAttr(Attribute::NoAlias);
    arguments.push_back(b.CreateLoad(
        b.getPtrTy(), b.CreateConstGEP1_64(b.getPtrTy(), wrapper->getArg(0),
                                           buffer.getArgNo())));
  }
  b.CreateBr(test);
  b.SetInsertPoint(test);
  PHINode *task = b.CreatePHI(b.getInt64Ty(), 2);
  b.CreateCondBr(b.CreateICmpSLT(task, wrapper->getArg(2)), body, done);
  b.SetInsertPoint(body);
  arguments.push_back(task);
  b.CreateCall(kernel, arguments);
  task->addIncoming(wrapper->getArg(1), entry);
  task->addIncoming(b.CreateAdd(task, b.getInt64(1)), body);
  b.CreateBr(test);
  b.SetInsertPoint(done);
  b.CreateRetVoid();

  kernel->setLinkage(GlobalValue::InternalLinkage);
  kernel->addFnAttr(Attribute::NoInline);
  return wrapper;
}

static void defineAbi(Module &module, const Manifest &manifest,
                      StringRef json) {
  LLVMContext &context = module.getContext();
  auto define = [&](StringRef name, Constant *value) {
    GlobalVariable *global = module.getOrInsertGlobal(name, value->getType());
    global->setInitializer(value);
    global->setConstant(true);
  };
  SmallVector<Constant *> table;
  for (const std::string &name : manifest.kernels) {
    // A GPU's kernel is not here.
    Function *kernel = module.getFunction(name);
    table.push_back(kernel
                        ? wrap(kernel)
                        : Constant::getNullValue(PointerType::get(context, 0)));
  }
  define(
      "eplKernels",
      ConstantArray::get(
          ArrayType::get(PointerType::get(context, 0), table.size()), table));
  define("eplManifest", ConstantDataArray::getString(context, json));
  define("eplConstants",
         ConstantDataArray::getString(context, manifest.constants));
}

void optimize(Module &module, TargetMachine &machine) {
  module.setTargetTriple(machine.getTargetTriple());
  module.setDataLayout(machine.createDataLayout());
  PipelineTuningOptions tuning;
  bool isGpu = machine.getTargetTriple().isNVPTX();
  tuning.LoopVectorization = tuning.LoopInterleaving = !isGpu;
  // Unrolled inner loops would hide from the vectoriser, and compile slowly.
  // For a GPU, ptxas unrolls.
  tuning.LoopUnrolling = false;
  PassBuilder builder(&machine, tuning);
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager callGraph;
  ModuleAnalysisManager modules;
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  builder.buildPerModuleDefaultPipeline(OptimizationLevel::O2)
      .run(module, modules);
}

std::string generate(Module &module, TargetMachine &machine,
                     CodeGenFileType type) {
  SmallString<0> bytes;
  raw_svector_ostream stream(bytes);
  legacy::PassManager passes;
  machine.addPassesToEmitFile(passes, stream, nullptr, type);
  passes.run(module);
  return std::string(bytes);
}

mlir::LogicalResult reportFailure(mlir::MLIRContext *context, Error error) {
  return mlir::emitError(mlir::UnknownLoc::get(context),
                         toString(std::move(error)));
}

Error checkCpuName(StringRef cpu) { return machineFor(cpu).takeError(); }

mlir::FailureOr<std::string> compileHost(exec::ProgramOp program,
                                         Manifest manifest,
                                         const CpuOptions &options) {
  Expected<std::unique_ptr<TargetMachine>> found = machineFor(options.cpu);
  if (!found)
    return reportFailure(program.getContext(), found.takeError());
  TargetMachine &machine = **found;
  // Without kernels of its own, the host may have any CPU.
  bool hasGpu = targetOf(program).traits.isGpu;
  if (!hasGpu || program.getHost()) {
    manifest.program.cpu = machine.getTargetCPU();
    for (auto feature :
         machine.getMCSubtargetInfo()->getEnabledProcessorFeatures())
      manifest.program.cpuFeatures.emplace_back(feature.Key);
  }
  json::Value description = toJson(manifest);
  if (options.level == Level::Manifest)
    return toText(formatv("{0:2}", description));

  LLVMContext context;
  std::unique_ptr<Module> kernels = translateKernels(program, context);
  if (!kernels)
    return failure();
  defineAbi(*kernels, manifest, toText(description));
  optimize(*kernels, machine);
  if (options.level == Level::LLVM)
    return toText(*kernels);
  if (options.level == Level::Assembly)
    return generate(*kernels, machine, CodeGenFileType::AssemblyFile);
  std::string object = generate(*kernels, machine, CodeGenFileType::ObjectFile);
  if (options.level == Level::Object)
    return object;
  Expected<std::string> executable = link(object, options, hasGpu);
  if (!executable)
    return reportFailure(program.getContext(), executable.takeError());
  return std::move(*executable);
}

} // namespace epl::codegen
