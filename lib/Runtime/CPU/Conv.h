// One convolution, and the algorithms that can run it.

#ifndef EPL_LIB_RUNTIME_CPU_CONV_H
#define EPL_LIB_RUNTIME_CPU_CONV_H

#include "Window.h"

namespace epl::runtime::cpu {

enum class ConvPass : uint8_t { Forward, InputGrad, FilterGrad };

/// Tensors are named after the forward pass; in the others some are gradients.
struct Conv {
  ConvPass pass;
  Window window;
  int64_t groups;
  int64_t input; // arena offsets
  int64_t filter;
  int64_t output;
};

/// These return null for a convolution that they cannot run, or not faster.
std::unique_ptr<LibraryCall> prepareWinogradConv(const Conv &conv);
std::unique_ptr<LibraryCall> prepareDirectConv(const Conv &conv);

/// Runs any convolution.
std::unique_ptr<LibraryCall> prepareOneDnnConv(const Conv &conv);

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_CONV_H
