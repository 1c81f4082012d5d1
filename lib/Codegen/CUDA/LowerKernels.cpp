// Lowers kernels through the gpu and NVVM dialects to LLVM IR.

#include "../Target.h"
#include "Backend.h"
#include "Blocks.h"
#include "epl/Codegen/Codegen.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/IR/Module.h"

using namespace mlir;

namespace epl::codegen {

namespace cuda {

/// The task becomes the block, and allocations become shared memory.
static void outline(OpBuilder b, func::FuncOp function) {
  Location loc = function.getLoc();
  auto kernel = b.create<gpu::GPUFuncOp>(
      loc, function.getName(),
      b.getFunctionType(function.getArgumentTypes().drop_back(), {}));
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  auto threads = static_cast<int32_t>(
      function->getAttrOfType<IntegerAttr>(threadsAttrName).getInt());
  kernel.setKnownBlockSizeAttr(b.getDenseI32ArrayAttr({threads, 1, 1}));
  // Otherwise ptxas may spill registers, to fit more blocks at a time.
  kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                  b.getI32IntegerAttr(1));

  Block &from = function.front(), &to = kernel.front();
  for (auto [old, buffer] : llvm::zip(from.getArguments(), to.getArguments())) {
    unsigned index = buffer.getArgNumber();
    kernel.setArgAttrs(index, function.getArgAttrDict(index));
    old.replaceAllUsesWith(buffer);
  }
  b.setInsertionPointToEnd(&to);
  from.getArguments().back().replaceAllUsesWith(
      b.create<gpu::BlockIdOp>(loc, gpu::Dimension::x));
  for (auto local :
       llvm::make_early_inc_range(from.getOps<memref::AllocaOp>())) {
    local.replaceAllUsesWith(
        Value(kernel.addWorkgroupAttribution(local.getType(), loc)));
    kernel.setWorkgroupAttributionAttr(
        kernel.getNumWorkgroupAttributions() - 1,
        b.getStringAttr(LLVM::LLVMDialect::getAlignAttrName()),
        local.getAlignmentAttr());
    local.erase();
  }
  from.getTerminator()->erase();
  to.getOperations().splice(to.end(), from.getOperations());
  b.create<gpu::ReturnOp>(loc);
  function.erase();
}

OwningOpRef<ModuleOp> outlineKernels(exec::ProgramOp program) {
  program.getContext()->loadDialect<LLVM::LLVMDialect, NVVM::NVVMDialect>();
  OwningOpRef<ModuleOp> kernels = ModuleOp::create(program.getLoc());
  auto b = OpBuilder::atBlockEnd(kernels->getBody());
  b.setInsertionPointToStart(
      b.create<gpu::GPUModuleOp>(program.getLoc(), "kernels").getBody());
  for (auto kernel : llvm::make_early_inc_range(program.getOps<func::FuncOp>()))
    if (kernel->hasAttr(threadsAttrName))
      outline(b, kernel);
  return kernels;
}

static gpu::GPUModuleOp gpuModuleOf(ModuleOp kernels) {
  return *kernels.getOps<gpu::GPUModuleOp>().begin();
}

/// MLIR lowers the other approximate functions by itself.
static void lowerApproximateTanh(math::TanhOp op) {
  if (!bitEnumContainsAll(op.getFastmath(), arith::FastMathFlags::afn))
    return;
  OpBuilder b(op);
  op->replaceAllUsesWith(b.create<LLVM::InlineAsmOp>(
      op.getLoc(), op.getType(), op.getOperand(), "tanh.approx.f32 $0, $1;",
      "=f,f",
      /*has_side_effects=*/false, /*is_align_stack=*/false,
      LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr()));
  op.erase();
}

LogicalResult lowerToNvvm(ModuleOp kernels) {
  kernels.walk(lowerApproximateTanh);
  MLIRContext *context = kernels.getContext();
  PassManager before(context);
  // Each lane of a thread has repeated the indices that they share.
  before.addPass(createCSEPass());
  before.addPass(createSCFToControlFlowPass());
  if (failed(before.run(kernels)))
    return failure();

  LowerToLLVMOptions options(context);
  options.useBarePtrCallConv = true;
  LLVMTypeConverter types(context, options);
  configureGpuToNVVMTypeConverter(types);
  RewritePatternSet patterns(context);
  // Calls of libdevice come before LLVM's intrinsics.
  populateGpuToNVVMConversionPatterns(types, patterns, /*benefit=*/2);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateVectorToLLVMConversionPatterns(
      types, patterns, /*reassociateFPReductions=*/false,
      /*force32BitVectorIndices=*/false, /*useVectorAlignment=*/true);
  ConversionTarget target(*context);
  target.addLegalOp<UnrealizedConversionCastOp>();
  configureGpuToNVVMConversionLegality(target);
  if (failed(applyFullConversion(gpuModuleOf(kernels), target,
                                 std::move(patterns))))
    return failure();

  PassManager after(context);
  after.addPass(createReconcileUnrealizedCastsPass());
  return after.run(kernels);
}

std::unique_ptr<llvm::Module> translateNvvm(ModuleOp kernels,
                                            llvm::LLVMContext &context) {
  registerBuiltinDialectTranslation(*kernels.getContext());
  registerGPUDialectTranslation(*kernels.getContext());
  registerLLVMDialectTranslation(*kernels.getContext());
  registerNVVMDialectTranslation(*kernels.getContext());
  return translateModuleToLLVMIR(gpuModuleOf(kernels), context, "epl");
}

} // namespace cuda
} // namespace epl::codegen
