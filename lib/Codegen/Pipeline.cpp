// The order of the passes from a local model to an exec program, and why.

#include "Target.h"
#include "epl/Codegen/Codegen.h"
#include "epl/Codegen/Passes.h"
#include "epl/Transforms/Passes.h"
#include "epl/Transforms/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace epl::codegen {

void registerDialects(DialectRegistry &registry) {
  registry.insert<EPLDialect, nn::NNDialect, exec::ExecDialect,
                  arith::ArithDialect, func::FuncDialect, math::MathDialect,
                  memref::MemRefDialect, scf::SCFDialect>();
}

bool isForCuda(ModuleOp module) { return targetOf(module).isGpu; }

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
  // Composites have given their gradients; fusion does the rest of their job.
  passes.addPass(createDecompose({nn::KeptUntil::Fusion}));
  // Needs the sum over a group of heads in one stage.
  passes.addPass(createPrepareAttention());
  if (targetOf(module).isGpu)
    passes.addPass(createSelectAttention());
  passes.addPass(createSplitReductions());
  // Fusion decides from the number of a value's users, so it must see them all.
  passes.addPass(createCSEPass());
  // Its copies are equal on purpose, so no CSE follows.
  if (!targetOf(module).isGpu)
    passes.addPass(createWidenLibraryCalls());
  passes.addPass(createLowerToExec());
  passes.addPass(createPlanMemory());
  if (failed(passes.run(module)) || failed(verify(module)))
    return failure();
  return *module.getOps<exec::ProgramOp>().begin();
}

} // namespace epl::codegen
