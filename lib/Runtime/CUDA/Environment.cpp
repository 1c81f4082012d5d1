#include "CUDA/Environment.h"

#include "Support/Messages.h"

#include <cstdlib>
#include <unistd.h>
#include <utility>

namespace epl::runtime::cuda {
namespace {

std::vector<std::string> replacements;

/// Replaces an inherited number if it is less than `lowest`.
void requireAtLeast(const char *name, int lowest, const char *value,
                    const char *reason) {
  const char *inherited = std::getenv(name);
  if (inherited == nullptr || std::strtol(inherited, nullptr, 10) >= lowest)
    return;
  replacements.push_back(concat(name, " is set to ", value, " in place of ",
                                quote(inherited), ", ", reason));
  setenv(name, value, /*replace=*/1);
}

} // namespace

void prepareEnvironment(const Program &program) {
  // Scripts written for Megatron set it to 1. The driver's default is 8.
  requireAtLeast("CUDA_DEVICE_MAX_CONNECTIONS", 8, "32",
                 "since streams that share a queue cannot overlap");
  if (program.ranks() == 1)
    return;
  // NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
  if (const char *shares = std::getenv("EPL_SHARE_GPU");
      shares != nullptr && std::string_view(shares) == "1") {
    setenv("NCCL_HOSTID", concat("epl-", getpid()).c_str(), /*replace=*/1);
    setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/1);
    setenv("NCCL_IB_DISABLE", "1", /*replace=*/1);
  }
  // NCCL then takes its buffers as it starts, before the check of memory.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0);

  bool isPipeline = program.stages.size() > 1;
  if (isPipeline || program.expertDevices > 1 || program.contextDevices > 1 ||
      (program.replicas > 1 && program.stages.front().tensorParallelSize > 1)) {
    requireAtLeast("NCCL_LAUNCH_ORDER_IMPLICIT", 1, "1",
                   "since several communicators could deadlock without it");
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", /*replace=*/0);
  }
  // A send occupies the GPU until its receiver gets there. Loading a kernel
  // would wait for that, and so would a stream that shares the send's queue.
  if (isPipeline) {
    setenv("CUDA_MODULE_LOADING", "EAGER", /*replace=*/0);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);
  }
}

void noteReplacedVariables() {
  for (const std::string &line : std::exchange(replacements, {}))
    printNote(line);
}

} // namespace epl::runtime::cuda
