// The emulator refuses what NVIDIA's documents forbid.

#include "EmulatorFixture.h"

#include <cublas_v2.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <sys/wait.h>
#include <unistd.h>

namespace {

/// A violation breaks the context for good, so most cases run in a child.
class Emulator : public EmulatorFixture {
protected:
  /// `%rd1` is `memory`, and `%r1` the thread. Exits with 1 if it is refused.
  [[noreturn]] void runAndExit(const std::string &body, unsigned threads) {
    std::string ptx = ".version 8.0\n.target sm_80\n.address_size 64\n"
                      ".visible .entry k(.param .u64 p) .maxntid 64 {\n"
                      "ld.param.b64 %rd1, [p]; mov.u32 %r1, %tid.x;\n" +
                      body + "\nret; }";
    CUmodule loaded = nullptr;
    CUfunction function = nullptr;
    void *argument = &memory;
    _exit(cuModuleLoadData(&loaded, ptx.c_str()) != CUDA_SUCCESS ||
          cuModuleGetFunction(&function, loaded, "k") != CUDA_SUCCESS ||
          cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, stream, &argument,
                         nullptr) != CUDA_SUCCESS ||
          query(stream) != CUDA_SUCCESS);
  }

  /// Runs `start` on two ranks, and returns the error that it leaves on the
  /// first, if any.
  template <typename Start>
  std::string onTwoRanks(Start start) {
    ncclUniqueId id{};
    ncclGetUniqueId(&id);
    pid_t child = fork();
    int rank = child == 0 ? 1 : 0;
    useGpu(rank);
    ncclComm_t group = nullptr;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclCommInitRankConfig(&group, 2, id, rank, &config);
    start(group, rank);
    ncclResult_t state = ncclSuccess;
    while (state == ncclSuccess && query(stream) == CUDA_ERROR_NOT_READY)
      ncclCommGetAsyncError(group, &state);
    if (child == 0)
      _exit(0);
    waitpid(child, nullptr, 0);
    ncclCommAbort(group);
    return state == ncclSuccess ? "" : ncclGetLastError(nullptr);
  }
};

TEST_F(Emulator, TheHostCannotReadTheGpusMemory) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  EXPECT_DEATH(_exit(*reinterpret_cast<volatile char *>(memory) * 0), "");
}

TEST_F(Emulator, AStreamRunsOnlyWhenItsResultIsAskedFor) {
  pinned[0] = 1;
  cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(pinned), 0, 4, stream);
  ASSERT_EQ(query(newStream()), CUDA_SUCCESS);
  EXPECT_EQ(pinned[0], 1);
  ASSERT_EQ(query(stream), CUDA_SUCCESS);
  EXPECT_EQ(pinned[0], 0);
}

TEST_F(Emulator, KernelsKeepToTheRules) {
  using testing::ExitedWithCode;
  EXPECT_EXIT(runAndExit("st.global.b32 [%rd1+252], %r1; bar.sync 0;", 64),
              ExitedWithCode(0), "");
  EXPECT_EXIT(runAndExit("", 96), ExitedWithCode(1), "allows 64");
  EXPECT_EXIT(runAndExit("st.global.b32 [%rd1+256], %r1;", 1),
              ExitedWithCode(1), "no memory that the GPU can reach");
  EXPECT_EXIT(runAndExit("ld.global.v2.b32 {%r2, %r3}, [%rd1+4];", 1),
              ExitedWithCode(1), "misaligned access of 8 bytes");
  EXPECT_EXIT(runAndExit("st.shared.b32 [%rd1], %r1;", 1), ExitedWithCode(1),
              "outside its state space");
  EXPECT_EXIT(runAndExit("setp.lt.u32 %p1, %r1, 32; @%p1 bar.sync 0;", 64),
              ExitedWithCode(1), "diverges at a barrier");
  EXPECT_EXIT(runAndExit(".shared .b8 big[49153]; mov.b64 %rd2, big;", 1),
              ExitedWithCode(1), "more than 48 KiB");
  EXPECT_EXIT(runAndExit("add.sat.s32 %r1, %r1, 1;", 1), ExitedWithCode(1),
              "add.sat.s32 is not emulated");
}

TEST_F(Emulator, KernelsTakeApproximateInstructionsAndWideAccesses) {
  EXPECT_EXIT(
      runAndExit("tanh.approx.f32 %r2, 0f3F800000;"
                 "ex2.approx.ftz.f32 %r2, %r2; rcp.approx.ftz.f32 %r2, %r2;"
                 "div.approx.f32 %r2, %r2, %r2; sub.s32 %r3, %r2, 0x3F800000;"
                 // Any result but 1 makes the address a bad one.
                 "cvt.u64.u32 %rd2, %r3; mad.lo.s64 %rd1, %rd2, 256, %rd1;"
                 "st.global.v4.b32 [%rd1], {%r2, %r2, %r2, %r2};",
                 64),
      testing::ExitedWithCode(0), "");
}

TEST_F(Emulator, MatmulsAreByColumns) {
  cublasHandle_t blas = nullptr;
  cublasCreate(&blas);
  cublasSetStream(blas, stream);
  // A = [1 3 5; 2 4 6] and B = [1; 10; 100].
  std::ranges::copy(std::array<float, 9>{1, 2, 3, 4, 5, 6, 1, 10, 100}, pinned);
  auto multiply = [&](cublasOperation_t onA, int lda) {
    float one = 1, zero = 0;
    return cublasGemmEx(blas, onA, CUBLAS_OP_N, 2, 1, 3, &one, pinned,
                        CUDA_R_32F, lda, pinned + 6, CUDA_R_32F, 3, &zero,
                        pinned + 9, CUDA_R_32F, 2, CUBLAS_COMPUTE_32F,
                        CUBLAS_GEMM_DEFAULT);
  };
  ASSERT_EQ(multiply(CUBLAS_OP_N, 2), CUBLAS_STATUS_SUCCESS);
  query(stream);
  EXPECT_EQ(std::pair(pinned[9], pinned[10]), std::pair(531.0F, 642.0F));
  ASSERT_EQ(multiply(CUBLAS_OP_T, 3), CUBLAS_STATUS_SUCCESS);
  query(stream);
  EXPECT_EQ(std::pair(pinned[9], pinned[10]), std::pair(321.0F, 654.0F));
  EXPECT_EQ(multiply(CUBLAS_OP_T, 2), CUBLAS_STATUS_INVALID_VALUE);
  cublasDestroy(blas);
}

TEST_F(Emulator, CollectivesMustAgreeInSizeAndOrder) {
  auto reduce = [&](ncclComm_t group, size_t count) {
    ncclAllReduce(pinned, pinned, count, ncclFloat32, ncclSum, group, stream);
  };
  pinned[0] = 3;
  EXPECT_EQ(onTwoRanks([&](ncclComm_t group, int) { reduce(group, 1); }), "");
  EXPECT_EQ(pinned[0], 6);

  std::string sizes =
      onTwoRanks([&](ncclComm_t group, int rank) { reduce(group, 1 + rank); });
  EXPECT_NE(sizes.find("rank 1 started an all-reduce of 2"), std::string::npos);
  std::string order = onTwoRanks([&](ncclComm_t group, int rank) {
    for (int turn : {0, 1}) {
      if (turn == rank)
        reduce(group, 1);
      else
        ncclAllGather(pinned, pinned + 8, 1, ncclFloat32, group, stream);
    }
  });
  EXPECT_NE(order.find("rank 1 started an all-gather"), std::string::npos);
}

} // namespace
