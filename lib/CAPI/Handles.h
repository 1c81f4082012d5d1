// What the C API's opaque handles stand for.

#ifndef EPL_LIB_CAPI_HANDLES_H
#define EPL_LIB_CAPI_HANDLES_H

#include "Text.h"
#include "epl/CAPI/Module.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/MLIRContext.h"
#include "mlir/IR/OwningOpRef.h"

#include <string>

struct EplOpaqueModule {
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> root;
  std::string errors;

  /// Records why a call failed, and gives the null handle for it to return.
  std::nullptr_t fail(const llvm::Twine &reason) {
    errors += ("error: " + reason + "\n").str();
    return nullptr;
  }
};

namespace epl::capi {

inline mlir::Type unwrap(EplType type) {
  return mlir::Type::getFromOpaquePointer(type);
}
inline mlir::Attribute unwrap(EplAttribute attribute) {
  return mlir::Attribute::getFromOpaquePointer(attribute);
}
inline EplAttribute wrap(mlir::Attribute attribute) {
  return static_cast<EplAttribute>(attribute.getAsOpaquePointer());
}

} // namespace epl::capi

#endif // EPL_LIB_CAPI_HANDLES_H
