#include "CUDA/Cudnn.h"

#include "CUDA/LibraryCalls.h"
#include "Support/Messages.h"

#include <algorithm>
#include <array>

namespace epl::runtime::cuda {

std::string lastCudnnError() {
  std::array<char, 1024> text{};
  EPL_FIND(Dnn, cudnnGetLastErrorString)(text.data(), text.size() - 1);
  std::string reason = text.data();
  std::ranges::replace(reason, '\n', ' ');
  return reason;
}

std::string explain(cudnnStatus_t status) {
  std::string reason = lastCudnnError();
  return concat(EPL_FIND(Dnn, cudnnGetErrorString)(status),
                reason.empty() ? "" : ": ", reason);
}

void check(cudnnStatus_t status, const char *call) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail("cuDNN failed in ", call, ": ", explain(status));
}

cudnnHandle_t dnnOf(Handles &handles) {
  if (!handles.dnn) {
    cudnnHandle_t dnn = nullptr;
    EPL_CALL(Dnn, cudnnCreate, &dnn);
    handles.dnn = {dnn, EPL_FIND(Dnn, cudnnDestroy)};
    EPL_CALL(Dnn, cudnnSetStream, dnn, handles.gpu.compute());
  }
  return handles.dnn.get();
}

} // namespace epl::runtime::cuda
