// Conversions between the C API's text and LLVM's.

#ifndef EPL_LIB_CAPI_TEXT_H
#define EPL_LIB_CAPI_TEXT_H

#include "epl/CAPI/Support.h"

#include "llvm/ADT/StringRef.h"

namespace epl::capi {

inline llvm::StringRef unwrap(EplText text) { return {text.data, text.size}; }
inline EplText wrap(llvm::StringRef text) { return {text.data(), text.size()}; }

inline void write(EplWriter writer, llvm::StringRef text) {
  writer.write(writer.user, wrap(text));
}

} // namespace epl::capi

#endif // EPL_LIB_CAPI_TEXT_H
