// Lowers kernels from loops to LLVM IR.

#include "Backend.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/IR/Module.h"

using namespace mlir;

namespace epl::codegen {

/// Polynomials vectorise, and library calls do not. Sine and cosine stay calls,
/// because their polynomials lose accuracy on large angles.
static LogicalResult approximateMath(ModuleOp kernels) {
  RewritePatternSet patterns(kernels.getContext());
  populateMathPolynomialApproximationPatterns(patterns, [](StringRef name) {
    return name != "math.sin" && name != "math.cos";
  });
  // Nor does LLVM's conversion to bf16, on most CPUs.
  arith::populateExpandBFloat16Patterns(patterns);
  return applyPatternsGreedily(kernels, std::move(patterns));
}

std::unique_ptr<llvm::Module> translateKernels(exec::ProgramOp program,
                                               llvm::LLVMContext &context) {
  OwningOpRef<ModuleOp> kernels = ModuleOp::create(program.getLoc());
  for (auto kernel : llvm::make_early_inc_range(program.getOps<func::FuncOp>()))
    kernel->moveBefore(kernels->getBody(), kernels->getBody()->end());

  registerBuiltinDialectTranslation(*program.getContext());
  registerLLVMDialectTranslation(*program.getContext());
  PassManager passes(program.getContext());
  // The program was verified, and these passes are MLIR's own.
  passes.enableVerifier(false);
  passes.addPass(createSCFToControlFlowPass());
  passes.addPass(createConvertMathToLLVMPass());
  passes.addPass(createArithToLLVMConversionPass());
  passes.addPass(createFinalizeMemRefToLLVMConversionPass());
  passes.addPass(createConvertFuncToLLVMPass({.useBarePtrCallConv = true}));
  passes.addPass(createConvertControlFlowToLLVMPass());
  passes.addPass(createReconcileUnrealizedCastsPass());
  if (failed(approximateMath(*kernels)) || failed(passes.run(*kernels)))
    return nullptr;
  return translateModuleToLLVMIR(*kernels, context, "epl");
}

} // namespace epl::codegen
