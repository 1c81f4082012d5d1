// Which of the runtime's own kernels an executable carries.

#include "Backend.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace epl::codegen::cuda {

StringSet<> runtimeKernelsOf(exec::ProgramOp program, int arch) {
  StringSet<> needed{"eplStore", "eplCheckIndices"};
  program->walk([&](exec::CallOp call) {
    StringRef routine = call.getRoutine();
    if (routine.starts_with("pool"))
      needed.insert_range(ArrayRef<StringRef>{"eplPool", "eplPoolGrad"});
    else if (routine != "matmul")
      needed.insert("eplCopy");
    if (!routine.starts_with("attention"))
      return;
    auto query = cast<mlir::MemRefType>(call.getInputs().front().getType());
    std::string element = formatv("{0}", query.getElementType());
    needed.insert(element);
    if (arch >= 80)
      needed.insert(element + "x" + std::to_string(query.getShape().back()));
  });
  return needed;
}

} // namespace epl::codegen::cuda
