// A model that is compiled again, for other input shapes, must hold its weights
// as it did the first time. These attributes of a parameter say how that was.

#ifndef EPL_LIB_TRANSFORMS_PINS_H
#define EPL_LIB_TRANSFORMS_PINS_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl {

/// The stage, where the compiler cuts the model.
inline constexpr llvm::StringLiteral stagePinName = "nn.pinned_stage";
/// The dimension and groups that a stage's devices divide; empty if none.
inline constexpr llvm::StringLiteral splitPinName = "nn.pinned_split";

/// By the symbol that reads refer to.
template <typename Pin>
llvm::DenseMap<mlir::Attribute, Pin> pinsOf(ModelOp model,
                                            llvm::StringRef name) {
  llvm::DenseMap<mlir::Attribute, Pin> pins;
  for (ParameterOp parameter : model.getOps<ParameterOp>())
    if (auto pin = parameter->getAttrOfType<Pin>(name))
      pins[mlir::FlatSymbolRefAttr::get(parameter.getSymNameAttr())] = pin;
  return pins;
}

} // namespace epl

#endif // EPL_LIB_TRANSFORMS_PINS_H
