// What the back end's tensor passes look for in mixed precision's casts.

#ifndef EPL_LIB_CODEGEN_TENSOR_PATTERNS_H
#define EPL_LIB_CODEGEN_TENSOR_PATTERNS_H

#include "epl/Transforms/Dataflow.h"

namespace epl::codegen {

/// On a gather whose indices a pass has made, and which need no check.
inline constexpr llvm::StringLiteral inRangeAttrName = "exec.in_range";

/// On nn.attention and nn.attention_grad: a dictionary of further options for
/// the library call. docs/attention.md lists them.
inline constexpr llvm::StringLiteral attentionOptionsAttrName = "exec.options";

/// The 16-bit tensor of which this is the f32 form, or null.
inline mlir::Value widenedFrom(mlir::Value value) {
  auto cast = value.getDefiningOp<nn::CastOp>();
  return cast && nn::isLowPrecision(cast.getInput()) ? cast.getInput()
                                                     : mlir::Value();
}

/// Whether it rounds f32 to 16 bits.
inline bool isRounding(mlir::Operation *op) {
  return llvm::isa<nn::CastOp>(op) && nn::isLowPrecision(op->getResult(0));
}

inline mlir::Value skipReshapes(mlir::Value value) {
  while (auto reshape = value.getDefiningOp<nn::ReshapeOp>())
    value = reshape.getInput();
  return value;
}

/// Whether `second` comes after `first`, with no section's start between them.
inline bool followsInSection(mlir::Operation *first, mlir::Operation *second) {
  while (first && first != second && !llvm::isa<SectionOp>(first))
    first = first->getNextNode();
  return first == second;
}

/// Makes each of the `parts` a slice of `whole`, in their order along `dim`.
inline void replaceBySlices(nn::MathBuilder &b,
                            llvm::ArrayRef<mlir::Value> parts,
                            mlir::Value whole, int64_t dim) {
  nn::Shape starts(nn::rankOf(whole), 0), steps(nn::rankOf(whole), 1);
  for (mlir::Value part : parts) {
    part.replaceAllUsesExcept(
        b.create<nn::SliceOp>(part.getType(), whole, starts, steps),
        whole.getDefiningOp());
    starts[dim] += nn::shapeOf(part)[dim];
  }
}

/// Rewrites each function of the module's model, and erases what that leaves
/// unused.
inline void rewriteFunctions(mlir::ModuleOp module,
                             llvm::function_ref<void(FunctionOp)> rewrite) {
  for (ModelOp model : module.getOps<ModelOp>()) {
    for (FunctionOp function : model.getOps<FunctionOp>()) {
      rewrite(function);
      eraseUnused(function);
    }
  }
}

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_TENSOR_PATTERNS_H
