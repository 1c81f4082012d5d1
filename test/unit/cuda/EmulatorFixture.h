// A stream and a little memory on an emulated GPU.

#ifndef EPL_TEST_UNIT_CUDA_EMULATORFIXTURE_H
#define EPL_TEST_UNIT_CUDA_EMULATORFIXTURE_H

#include <cuda.h>
#include <gtest/gtest.h>

class EmulatorFixture : public testing::Test {
protected:
  void SetUp() override {
    ASSERT_EQ(cuInit(0), CUDA_SUCCESS);
    useGpu(0);
    stream = newStream();
    cuMemAlloc(&memory, 256);
    cuMemHostAlloc(reinterpret_cast<void **>(&pinned), 1024, 0);
  }

  static void useGpu(int ordinal) {
    CUcontext context = nullptr;
    cuDevicePrimaryCtxRetain(&context, ordinal);
    cuCtxSetCurrent(context);
  }

  static CUstream newStream() {
    CUstream made = nullptr;
    cuStreamCreateWithPriority(&made, CU_STREAM_NON_BLOCKING, 0);
    return made;
  }

  static CUresult query(CUstream stream) {
    CUevent event = nullptr;
    cuEventCreate(&event, 0);
    cuEventRecord(event, stream);
    CUresult result = cuEventQuery(event);
    cuEventDestroy(event);
    return result;
  }

  CUstream stream = nullptr;
  CUdeviceptr memory = 0;
  float *pinned = nullptr;
};

#endif // EPL_TEST_UNIT_CUDA_EMULATORFIXTURE_H
