// The emulator captures and replays graphs, and refuses what CUDA forbids.

#include "EmulatorFixture.h"

namespace {

class Capture : public EmulatorFixture {
protected:
  void SetUp() override {
    EmulatorFixture::SetUp();
    other = newStream();
    cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  }
  void TearDown() override { cuEventDestroy(event); }

  /// Null if the capture ends in an error.
  template <typename Issue>
  CUgraphExec capture(Issue issue) {
    cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    issue();
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    if (cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS) {
      cuGraphInstantiate(&executable, graph, 0);
      cuGraphDestroy(graph);
    }
    return executable;
  }

  CUresult copy(int to, int from, CUstream on) {
    return cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(pinned + to),
                         reinterpret_cast<CUdeviceptr>(pinned + from), 4, on);
  }

  void follow(CUstream later, CUstream earlier) {
    cuEventRecord(event, earlier);
    cuStreamWaitEvent(later, event, 0);
  }

  CUstream other = nullptr;
  CUevent event = nullptr;
};

TEST_F(Capture, EachLaunchRunsTheWorkOfAllStreamsOnTheMemoryAsItIsThen) {
  pinned[0] = 1, pinned[2] = 0;
  CUgraphExec graph = capture([&] {
    follow(other, stream);
    copy(1, 0, other);
    follow(stream, other);
    copy(2, 1, stream);
  });
  ASSERT_NE(graph, nullptr);
  query(stream);
  EXPECT_EQ(pinned[2], 0);
  for (float value : {5.0F, 7.0F}) {
    pinned[0] = value;
    cuGraphLaunch(graph, stream);
    query(stream);
    EXPECT_EQ(pinned[2], value);
  }
  cuGraphExecDestroy(graph);
}

TEST_F(Capture, AForkMustBeJoined) {
  EXPECT_EQ(capture([&] {
              follow(other, stream);
              follow(stream, other);
              copy(1, 0, other);
            }),
            nullptr);
}

TEST_F(Capture, WaitingAllocatingAndPageableMemorySpoilIt) {
  CUdeviceptr more = 0;
  float pageable = 0;
  cuEventRecord(event, other);
  EXPECT_EQ(capture([&] { cuEventQuery(event); }), nullptr);
  EXPECT_EQ(capture([&] { cuMemAlloc(&more, 4); }), nullptr);
  EXPECT_EQ(capture([&] { cuMemFree(memory); }), nullptr);
  EXPECT_EQ(capture([&] {
              cuMemcpyAsync(memory, reinterpret_cast<CUdeviceptr>(&pageable), 4,
                            stream);
            }),
            nullptr);
}

TEST_F(Capture, NothingCrossesItsBounds) {
  cuEventRecord(event, other);
  CUgraphExec graph = capture([&] {
    EXPECT_NE(cuStreamWaitEvent(stream, event, 0), CUDA_SUCCESS);
    EXPECT_NE(copy(1, 0, other), CUDA_SUCCESS);
    cuEventRecord(event, stream);
  });
  EXPECT_NE(cuStreamWaitEvent(other, event, 0), CUDA_SUCCESS);
  EXPECT_NE(cuEventQuery(event), CUDA_SUCCESS);
  cuGraphExecDestroy(graph);
}

} // namespace
