// What a target's choice of attention's algorithm tells its lowering.

#ifndef EPL_LIB_CODEGEN_ATTENTION_H
#define EPL_LIB_CODEGEN_ATTENTION_H

#include "llvm/ADT/StringRef.h"

namespace epl::codegen {

/// On nn.attention and nn.attention_grad: a dictionary of further options for
/// the library call. docs/attention.md lists them.
inline constexpr llvm::StringLiteral attentionOptionsAttrName = "exec.options";

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_ATTENTION_H
