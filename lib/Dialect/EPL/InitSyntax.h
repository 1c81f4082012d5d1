// The part of an initialiser's syntax that a parameter prints without brackets.

#ifndef EPL_LIB_DIALECT_EPL_INITSYNTAX_H
#define EPL_LIB_DIALECT_EPL_INITSYNTAX_H

#include "epl/Dialect/EPL/Ops.h"

namespace epl {

/// Prints `normal(0.0, 1.0)`.
void printInitCall(mlir::AsmPrinter &printer, InitAttr init);

} // namespace epl

#endif // EPL_LIB_DIALECT_EPL_INITSYNTAX_H
