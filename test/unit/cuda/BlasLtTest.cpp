// The emulated cuBLASLt computes its epilogues, and holds callers to its rules.

#include "EmulatorFixture.h"

#include <cublasLt.h>

#include <algorithm>

namespace {

/// D [8, 1] = A [8, 1] B [1, 1], where A = -1, 0, 1, ... and B = 1.
class BlasLt : public EmulatorFixture {
protected:
  void SetUp() override {
    EmulatorFixture::SetUp();
    a = pinned, bias = pinned + 16, aux = pinned + 32;
    b = pinned + 64, d = pinned + 128;
    for (int i = 0; i < 8; ++i)
      a[i] = static_cast<float>(i - 1);
    *b = 1;
    std::fill_n(bias, 8, 1);
  }

  cublasStatus_t multiply(cublasLtEpilogue_t epilogue) {
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
      cublasLtMatmulDescSetAttribute(
          operation, name, static_cast<const void *>(&value), sizeof(value));
    };
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, aux);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, auxLeading);
    cublasLtMatrixLayout_t column = nullptr, single = nullptr;
    cublasLtMatrixLayoutCreate(&column, CUDA_R_32F, 8, 1, 8);
    cublasLtMatrixLayoutCreate(&single, CUDA_R_32F, 1, 1, 1);
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulPreferenceSetAttribute(
        preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &promisedBytes,
        sizeof(promisedBytes));
    cublasLtMatmulHeuristicResult_t choice{};
    int count = 0;
    float one = 1, zero = 0;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        nullptr, operation, column, single, column, column, preference, 1,
        &choice, &count);
    if (status == CUBLAS_STATUS_SUCCESS)
      status = cublasLtMatmul(nullptr, operation, &one, a, column, b, single,
                              &zero, d, column, d, column, &choice.algo,
                              pinned + 192, 256, stream);
    query(stream);
    cublasLtMatmulPreferenceDestroy(preference);
    cublasLtMatrixLayoutDestroy(column);
    cublasLtMatrixLayoutDestroy(single);
    cublasLtMatmulDescDestroy(operation);
    return status;
  }

  template <typename T>
  bool refusesWith(T &field, T value) {
    std::swap(field, value);
    cublasStatus_t status = multiply(CUBLASLT_EPILOGUE_GELU_AUX_BIAS);
    field = value;
    return status == CUBLAS_STATUS_INVALID_VALUE;
  }

  float *a = nullptr, *b = nullptr, *d = nullptr, *bias = nullptr,
        *aux = nullptr;
  int64_t auxLeading = 8;
  uint64_t promisedBytes = 256;
};

// The figures are the tanh form's GELU(1), GELU'(1) and GELU'(2).
TEST_F(BlasLt, GeluSavesItsInputForItsGradient) {
  ASSERT_EQ(multiply(CUBLASLT_EPILOGUE_GELU_AUX_BIAS), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(aux[1], 1);
  EXPECT_NEAR(d[1], 0.841192, 1e-6);
  bias = nullptr;
  std::fill_n(a, 8, 1);
  ASSERT_EQ(multiply(CUBLASLT_EPILOGUE_DGELU), CUBLAS_STATUS_SUCCESS);
  EXPECT_NEAR(d[1], 1.082964, 1e-6);
  EXPECT_NEAR(d[2], 1.086099, 1e-6);
}

TEST_F(BlasLt, BrokenPromisesAreRefused) {
  EXPECT_FALSE(refusesWith(a, a));
  EXPECT_TRUE(refusesWith(a, a + 4));
  EXPECT_TRUE(refusesWith(bias, bias + 1));
  EXPECT_TRUE(refusesWith<float *>(bias, nullptr));
  EXPECT_TRUE(refusesWith(aux, d));
  EXPECT_TRUE(refusesWith(aux, pinned + 192));
  EXPECT_TRUE(refusesWith<int64_t>(auxLeading, 12));
  EXPECT_TRUE(refusesWith<uint64_t>(promisedBytes, 512));
}

} // namespace
