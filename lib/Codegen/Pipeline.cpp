// From a local model to an exec program. Each target's Target.cpp gives the
// order of its passes, and why.

#include "Target.h"
#include "epl/Codegen/Codegen.h"
#include "epl/Codegen/Passes.h"
#include "epl/Transforms/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace epl {
#define GEN_PASS_REGISTRATION
#define GEN_PASS_DEF_SELECTCUDA
#include "epl/Codegen/Passes.h.inc"

namespace {
struct SelectCuda : impl::SelectCudaBase<SelectCuda> {
  void runOnOperation() override { codegen::selectCuda(getOperation()); }
};
} // namespace
} // namespace epl

namespace epl::codegen {

void registerDialects(DialectRegistry &registry) {
  registry.insert<EPLDialect, nn::NNDialect, exec::ExecDialect,
                  fused::FusedDialect, gpu::GPUDialect, vector::VectorDialect,
                  arith::ArithDialect, func::FuncDialect, math::MathDialect,
                  memref::MemRefDialect, scf::SCFDialect>();
}

static void addLowering(OpPassManager &passes, const Target &target) {
  passes.addPass(createBufferize());
  target.addKernelPasses(passes);
}

void registerPasses() {
  registerCodegenPasses();
  PassPipelineRegistration<>(
      "epl-lower-to-exec", "Bufferize, fuse, schedule and emit for the CPU",
      [](OpPassManager &passes) { addLowering(passes, cpuTarget()); });
  PassPipelineRegistration<>("cuda-tensor-passes",
                             "The CUDA target's passes up to bufferization",
                             [](OpPassManager &passes) {
                               passes.addPass(createSelectCuda());
                               cudaTarget().addTensorPasses(passes);
                             });
}

void selectCuda(ModuleOp module) {
  module->setAttr(gpuAttrName, UnitAttr::get(module.getContext()));
}

bool isForCuda(ModuleOp module) { return module->hasAttr(gpuAttrName); }

FailureOr<exec::ProgramOp> lowerToProgram(ModuleOp module) {
  if (failed(transformModel(
          module, "epl-translate", Form::Local, [](ModelOp model) {
            // Whatever stands beside the model means nothing.
            Block &body = *model->getBlock();
            if (llvm::hasSingleElement(body))
              return success();
            emitError(model.getLoc(), "the model must be alone in its file");
            return failure();
          })))
    return failure();

  PassManager passes(module.getContext());
  passes.enableVerifier(false);
  const Target &target = targetOf(module);
  target.addTensorPasses(passes);
  addLowering(passes, target);
  passes.addPass(createPlanMemory());
  if (failed(passes.run(module)) || failed(verify(module)))
    return failure();
  return *module.getOps<exec::ProgramOp>().begin();
}

} // namespace epl::codegen
