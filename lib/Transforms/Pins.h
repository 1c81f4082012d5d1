// A model that is compiled again, for other input shapes, must hold its state
// as it did the first time. These attributes of the model say how that was.
// Each is a dictionary by the names of parameters, the optimizer's included.

#ifndef EPL_LIB_TRANSFORMS_PINS_H
#define EPL_LIB_TRANSFORMS_PINS_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl {

/// The stage, where the compiler cuts the model.
inline constexpr llvm::StringLiteral stagePinName = "nn.pinned_stages";
/// The dimension and groups that a stage's devices divide; empty if none.
inline constexpr llvm::StringLiteral splitPinName = "nn.pinned_splits";

/// By the symbol that reads refer to.
template <typename Pin>
llvm::DenseMap<mlir::Attribute, Pin> pinsOf(ModelOp model,
                                            llvm::StringRef name) {
  llvm::DenseMap<mlir::Attribute, Pin> pins;
  if (auto all = model->getAttrOfType<mlir::DictionaryAttr>(name))
    for (mlir::NamedAttribute entry : all)
      if (auto pin = mlir::dyn_cast<Pin>(entry.getValue()))
        pins[mlir::FlatSymbolRefAttr::get(entry.getName())] = pin;
  return pins;
}

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_PINS_H
