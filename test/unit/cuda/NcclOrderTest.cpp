// The emulated NCCL holds ranks to one order across their communicators.

#include "EmulatorFixture.h"

#include <nccl.h>

#include <array>
#include <sys/wait.h>
#include <unistd.h>

namespace {

class NcclOrder : public EmulatorFixture {
protected:
  void TearDown() override {
    for (ncclComm_t group : groups)
      if (group != nullptr)
        ncclCommAbort(group);
    unsetenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  }

  void connect(int rank, int size) {
    useGpu(rank);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    for (size_t i = 0; i < groups.size(); ++i)
      ncclCommInitRankConfig(&groups[i], size, ids[i], rank, &config);
  }

  ncclResult_t reduce(size_t group) {
    return ncclAllReduce(pinned + group, pinned + group, 1, ncclFloat32,
                         ncclSum, groups[group], streams[group]);
  }

  /// Two ranks each reduce in two communicators, on a stream for each.
  bool finishes(bool inOneOrder, int polls) {
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", /*replace=*/1);
    pid_t child = fork();
    connect(child == 0 ? 1 : 0, 2);
    size_t first = child == 0 && !inOneOrder ? 1 : 0;
    reduce(first);
    reduce(1 - first);
    bool isDone = false;
    for (int i = 0; !isDone && i < polls; ++i, usleep(1000))
      isDone = query(streams[0]) == CUDA_SUCCESS &&
               query(streams[1]) == CUDA_SUCCESS;
    if (child == 0)
      _exit(0);
    waitpid(child, nullptr, 0);
    return isDone;
  }

  void SetUp() override {
    EmulatorFixture::SetUp();
    streams = {stream, newStream()};
    for (ncclUniqueId &id : ids)
      ncclGetUniqueId(&id);
  }

  std::array<ncclUniqueId, 2> ids{};
  std::array<ncclComm_t, 2> groups{};
  std::array<CUstream, 2> streams{};
};

TEST_F(NcclOrder, RanksThatKeepOneOrderFinish) {
  EXPECT_TRUE(finishes(/*inOneOrder=*/true, 60'000));
}

TEST_F(NcclOrder, RanksThatDoNotHang) {
  EXPECT_FALSE(finishes(/*inOneOrder=*/false, 200));
}

TEST_F(NcclOrder, CommunicatorsRunAtOnceOnlyUnderTheImplicitOrder) {
  connect(0, 1);
  EXPECT_EQ(reduce(0), ncclSuccess);
  EXPECT_NE(reduce(1), ncclSuccess);
}

TEST_F(NcclOrder, ANonBlockingCallMustBeSeenThrough) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclResult_t state =
      ncclCommInitRankConfig(groups.data(), 1, ids[0], 0, &config);
  EXPECT_EQ(state, ncclInProgress);
  EXPECT_EQ(reduce(0), ncclInvalidArgument);
  while (state == ncclInProgress)
    ncclCommGetAsyncError(groups[0], &state);
  EXPECT_EQ(state, ncclSuccess);
  EXPECT_EQ(reduce(0), ncclInProgress);
}

} // namespace
