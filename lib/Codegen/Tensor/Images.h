// Which tensors lie channels-last, as the libraries take images.

#ifndef EPL_LIB_CODEGEN_TENSOR_IMAGES_H
#define EPL_LIB_CODEGEN_TENSOR_IMAGES_H

#include "epl/Transforms/Dataflow.h"

namespace epl::codegen {

/// On a contraction that stands for a 1 x 1 convolution or a gradient of one.
inline constexpr llvm::StringLiteral pointwiseAttrName = "exec.pointwise";

/// The images, and the values between them. Those keep the order, so that no
/// layer transposes.
ValueSet findChannelsLast(FunctionOp function);

nn::Shape channelsLastOrder(mlir::Value image);

inline nn::Shape rowMajor(mlir::Value value) {
  return nn::otherDims(nn::rankOf(value), {});
}

} // namespace epl::codegen

#endif // EPL_LIB_CODEGEN_TENSOR_IMAGES_H
