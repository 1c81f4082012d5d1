// The tools' input and output files. Errors go to standard error.

#ifndef EPL_SUPPORT_FILES_H
#define EPL_SUPPORT_FILES_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/LogicalResult.h"
#include "llvm/Support/MemoryBuffer.h"

namespace epl {

/// Reads a file, or standard input for "-", without any byte-order mark.
std::unique_ptr<llvm::MemoryBuffer> readInput(llvm::StringRef path);

/// Writes a file whole or not at all, or standard output for "-".
llvm::LogicalResult writeOutput(llvm::StringRef path, llvm::StringRef bytes,
                                bool executable = false);

} // namespace epl

#endif // EPL_SUPPORT_FILES_H
