// cuDNN's errors, with the reasons that it gives for them.

#ifndef EPL_RUNTIME_CUDA_CUDNN_H
#define EPL_RUNTIME_CUDA_CUDNN_H

#include <cudnn.h>

#include <string>

namespace epl::runtime::cuda {

/// Why cuDNN last refused a call of this thread. Empty if it does not say.
std::string lastCudnnError();

/// A status of the last call, and the reason for it.
std::string explain(cudnnStatus_t status);

void check(cudnnStatus_t status, const char *call);

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_CUDNN_H
