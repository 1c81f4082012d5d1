// Which of the runtime's own kernels an executable carries.

#include "Backend.h"

#include "epl/Support/AttentionTiles.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace epl::codegen::cuda {

static void addAttentionKernels(exec::LibraryCall call, StringSet<> &needed) {
  auto typeOf = [&](size_t input) {
    return cast<mlir::MemRefType>(call.getInputs()[input].getType());
  };
  StringRef algorithm =
      exec::optionsOf(call).getAs<mlir::StringAttr>("algorithm");
  std::string element = formatv("{0}", typeOf(0).getElementType());
  if (algorithm == "unfused")
    needed.insert(element);
  if (algorithm == "fused")
    needed.insert(
        element + "x" +
        std::to_string(attention::fusedWidth(typeOf(0).getShape().back(),
                                             typeOf(2).getShape().back())));
}

StringSet<> runtimeKernelsOf(exec::ProgramOp program, int) {
  StringSet<> needed{"eplStore", "eplCheckIndices"};
  program->walk([&](exec::LibraryCall call) {
    StringRef routine = call.getRoutine();
    if (routine == "sort")
      needed.insert_range(
          std::array{"eplSortRuns", "eplMergeRuns", "eplInvertOrder"});
    else if (!routine.ends_with("matmul"))
      needed.insert("eplCopy");
    if (routine.starts_with("attention"))
      addAttentionKernels(call, needed);
  });
  return needed;
}

} // namespace epl::codegen::cuda
