// Compiles a model for CPUs.

#include "../Host/Backend.h"
#include "../Target.h"
#include "epl/Transforms/Utils.h"

using namespace llvm;

namespace epl::codegen {

mlir::FailureOr<std::string> compileForCpu(mlir::ModuleOp module,
                                           const CpuOptions &options) {
  if (options.level == Level::Gpu || options.level == Level::Nvvm)
    return reportFailure(module.getContext(),
                         createStringError("that level of --emit is only for "
                                           "--target=cuda"));
  if (Error error = checkCpuName(options.cpu))
    return reportFailure(module.getContext(), std::move(error));
  module->removeAttr(gpuAttrName);
  for (ModelOp model : module.getOps<ModelOp>())
    if (Config config; succeeded(readConfig(model, config)) &&
                       !config.get("cluster.run_visible_devices").empty())
      mlir::emitWarning(model.getLoc(),
                        "cluster.run_visible_devices chooses "
                        "GPUs, which the CPU target does not use");
  mlir::FailureOr<exec::ProgramOp> program = lowerToProgram(module);
  if (failed(program))
    return failure();
  if (program->getHost())
    mlir::emitWarning(program->getLoc(),
                      "offload.level gains nothing on the CPU target, whose "
                      "device memory is the host's; the copies still run");
  if (options.level == Level::Exec)
    return toText(module);
  return compileHost(*program, describe(*program), options);
}

} // namespace epl::codegen
