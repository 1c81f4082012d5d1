// The checks with which a pass begins.

#include "epl/Transforms/Utils.h"

using namespace mlir;

namespace epl {

LogicalResult transformModel(ModuleOp module, StringRef pass,
                             ArrayRef<Form> forms,
                             function_ref<LogicalResult(ModelOp)> transform) {
  ModelOp model = findModel(module);
  if (!model)
    return failure();
  if (llvm::is_contained(forms, model.getForm()))
    return transform(model);
  return emitError(model.getLoc())
         << pass << " takes a model in " << stringifyForm(forms.front())
         << " form, but this one is in " << stringifyForm(model.getForm())
         << " form; "
         << (model.getForm() > forms.front()
                 ? "start from the original model"
                 : "run epl-opt --parallelize on it first");
}

LogicalResult transformLocalModel(
    ModuleOp module, StringRef pass,
    function_ref<LogicalResult(ModelOp, const Config &)> transform) {
  return transformModel(
      module, pass, Form::Local, [&](ModelOp model) -> LogicalResult {
        for (FunctionOp function : model.getOps<FunctionOp>())
          if (function.getStage() > 0 || !function.getOps<SectionOp>().empty())
            return emitError(function.getLoc())
                   << pass << " must run before --epl-outline-stages";
        Config config;
        return failure(failed(readConfig(model, config)) ||
                       failed(transform(model, config)));
      });
}

} // namespace epl
