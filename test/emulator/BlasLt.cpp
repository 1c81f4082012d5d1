// Emulates cuBLASLt: D = epilogue(alpha op(A) op(B) + beta C), by columns. Its
// algorithms rely on all that the heuristic was promised.

#include "Gemm.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <set>

using namespace emulator;

struct cublasLtContext {}; // NOLINT(readability-identifier-naming)

namespace {

struct Layout : cublasLtMatrixLayoutOpaque_t {
  cudaDataType type;
  int64_t rows, columns, leading;
};

struct Operation : cublasLtMatmulDescOpaque_t {
  bool has(cublasLtEpilogue_t part) const { return (epilogue & part) == part; }
  bool hasAux() const {
    return has(CUBLASLT_EPILOGUE_GELU_AUX) || has(CUBLASLT_EPILOGUE_DGELU);
  }

  cublasComputeType_t precision;
  cublasOperation_t onA = CUBLAS_OP_N, onB = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  uint64_t bias = 0, aux = 0, aScale = 0, bScale = 0;
  int64_t auxLeading = 0;
};

/// What an algorithm counts on.
struct Promises {
  uint64_t workspaceBytes = 0;
  /// Of A, B, C and D.
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};
  uint32_t reductionSchemes = CUBLASLT_REDUCTION_SCHEME_MASK;
};
static_assert(sizeof(Promises) <= sizeof(cublasLtMatmulAlgo_t));

struct Preference : cublasLtMatmulPreferenceOpaque_t, Promises {};

template <typename Body>
cublasStatus_t ltCall(Body body) {
  return guarded(CUBLAS_STATUS_INVALID_VALUE, body);
}

template <typename T>
void assign(T &field, const void *value, size_t bytes) {
  require(bytes == sizeof(T), "an attribute of ", sizeof(T), " bytes is given ",
          bytes);
  std::memcpy(&field, value, bytes);
}

Matrix matrixOf(const char *name, cublasLtMatrixLayout_t opaque,
                cublasOperation_t operation = CUBLAS_OP_N) {
  Layout layout = *static_cast<Layout *>(opaque);
  if (operation != CUBLAS_OP_N)
    std::swap(layout.rows, layout.columns);
  return {name,           operation,   layout.rows,
          layout.columns, layout.type, layout.leading};
}

constexpr double geluCubic = 0.044715;
constexpr double geluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

double geluTanh(double x) {
  return std::tanh(geluScale * x * (1 + geluCubic * x * x));
}

double geluSlope(double x) {
  double t = geluTanh(x);
  return (1 + t + x * (1 - t * t) * geluScale * (1 + 3 * geluCubic * x * x)) /
         2;
}

class Matmul {
public:
  Matmul(cublasLtMatmulDesc_t opaque, cublasLtMatrixLayout_t a,
         cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c,
         cublasLtMatrixLayout_t d)
      : operation(*static_cast<Operation *>(opaque)),
        gemm(matrixOf("A", a, operation.onA), matrixOf("B", b, operation.onB),
             matrixOf("D", d), operation.precision),
        addend(matrixOf("C", c)), aux(gemm.c) {
    require(addend.rows == gemm.c.rows && addend.columns == gemm.c.columns &&
                addend.format == gemm.c.format,
            "C and D differ in size or type");
    static const std::set known{
        CUBLASLT_EPILOGUE_DEFAULT,  CUBLASLT_EPILOGUE_BIAS,
        CUBLASLT_EPILOGUE_RELU,     CUBLASLT_EPILOGUE_RELU_BIAS,
        CUBLASLT_EPILOGUE_GELU,     CUBLASLT_EPILOGUE_GELU_BIAS,
        CUBLASLT_EPILOGUE_GELU_AUX, CUBLASLT_EPILOGUE_GELU_AUX_BIAS,
        CUBLASLT_EPILOGUE_DGELU};
    require(known.contains(operation.epilogue), "epilogue ", operation.epilogue,
            " is not emulated");
    // The heuristic reads these addresses too.
    require(operation.has(CUBLASLT_EPILOGUE_BIAS) == (operation.bias != 0) &&
                operation.hasAux() == (operation.aux != 0),
            "the bias or the aux does not go with the epilogue");
    require(operation.bias % 16 == 0 && operation.aux % 16 == 0,
            "the bias or the aux is not aligned to 16 bytes");
    require(widthOf(gemm.a.format) == 1 ||
                (operation.aScale | operation.bScale) == 0,
            "only factors of 8 bits have scales");
    require((operation.aScale | operation.bScale) % 16 == 0,
            "a scale is not aligned to 16 bytes");
    if (!operation.hasAux())
      return;
    require(operation.auxLeading % 8 == 0,
            "8 does not divide the leading dimension of the aux");
    aux = {"the aux",
           CUBLAS_OP_N,
           gemm.c.rows,
           gemm.c.columns,
           static_cast<Layout *>(d)->type,
           operation.auxLeading};
  }

  /// `at` has the addresses of A, B, C and D.
  void check(const std::array<uint64_t, 4> &at, const Promises &promises,
             const Region &workspace) const {
    for (size_t i = 0; i < at.size(); ++i)
      require(at[i] % promises.alignments[i] == 0, "ABCD"[i],
              " is not aligned to the ", promises.alignments[i],
              " bytes that the heuristic was told");
    require(workspace.bytes >= promises.workspaceBytes,
            "the workspace is smaller than the algorithm's");
    require(gemm.c.format == Format::F32 ||
                (promises.reductionSchemes &
                 ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0,
            "the algorithm may round partial sums to 16 bits");

    Region result{at[3], gemm.c.bytes};
    Region auxRegion{operation.aux, operation.hasAux() ? aux.bytes : 0};
    bool isInPlace = at[2] == at[3] && addend.leading == gemm.c.leading;
    require(isInPlace || !result.overlaps({at[2], addend.bytes}),
            "C overlaps D, but not in place");
    require(!result.overlaps(auxRegion) && !result.overlaps(biasRegion()),
            "D overlaps the bias or the aux");
    for (Region other : {Region{at[0], gemm.a.bytes},
                         {at[1], gemm.b.bytes},
                         {at[2], addend.bytes},
                         biasRegion(),
                         result})
      require(!workspace.overlaps(other) &&
                  !(operation.has(CUBLASLT_EPILOGUE_GELU_AUX) &&
                    auxRegion.overlaps(other)),
              "the workspace or the aux output overlaps an operand");
    require(!workspace.overlaps(auxRegion), "the workspace overlaps the aux");
  }

  void run(const std::array<uint64_t, 4> &at, float alpha, float beta) const {
    FloatArray old = addend.at(at[2]), result = gemm.c.at(at[3]);
    FloatArray bias{}, saved{};
    if (operation.bias != 0)
      bias = {machine().contentsOf(operation.bias, biasRegion().bytes),
              gemm.c.format};
    if (operation.hasAux())
      saved = aux.at(operation.aux);
    for (uint64_t scale : {operation.aScale, operation.bScale})
      if (scale != 0)
        alpha *= FloatArray{machine().contentsOf(scale, 4), Format::F32}.get(0);
    bool addsBias = operation.bias != 0 && settings().fault != "no-bias";
    gemm.forEachSum(at[0], at[1], at[3], [&](int64_t i, int64_t j, float sum) {
      float x = alpha * sum + (addsBias ? bias.get(i) : 0) +
                (beta == 0 ? 0 : beta * old.get(addend.indexOf(i, j)));
      if (operation.has(CUBLASLT_EPILOGUE_GELU_AUX))
        saved.set(aux.indexOf(i, j), x);
      if (operation.has(CUBLASLT_EPILOGUE_RELU))
        x = std::max(x, 0.0F);
      else if (operation.has(CUBLASLT_EPILOGUE_GELU))
        x *= static_cast<float>((1 + geluTanh(x)) / 2);
      else if (operation.has(CUBLASLT_EPILOGUE_DGELU))
        x *= static_cast<float>(geluSlope(saved.get(aux.indexOf(i, j))));
      result.set(gemm.c.indexOf(i, j), x);
    });
  }

private:
  Region biasRegion() const {
    return {operation.bias,
            operation.bias != 0 ? gemm.c.rows * widthOf(gemm.c.format) : 0};
  }

  Operation operation;
  Gemm gemm;
  Matrix addend, aux;
};

} // namespace

// NOLINTBEGIN(readability-identifier-naming)

const char *cublasLtGetStatusString(cublasStatus_t status) {
  return cublasGetStatusString(status);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  return ltCall([&] {
    machine().gpu();
    *handle = new cublasLtContext;
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return ltCall([&] { delete handle; });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout,
                                          cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return ltCall([&] {
    *layout = new Layout{{},
                         type,
                         static_cast<int64_t>(rows),
                         static_cast<int64_t>(columns),
                         leading};
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return ltCall([&] { delete static_cast<Layout *>(layout); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t precision,
                                        cudaDataType_t scaleType) {
  return ltCall([&] {
    require(scaleType == CUDA_R_32F, "only f32 scales are emulated");
    *operation = new Operation{{}, precision};
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return ltCall([&] { delete static_cast<Operation *>(operation); });
}

cublasStatus_t
cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque,
                               cublasLtMatmulDescAttributes_t name,
                               const void *value, size_t bytes) {
  return ltCall([&] {
    auto &operation = *static_cast<Operation *>(opaque);
    switch (name) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return assign(operation.onA, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return assign(operation.onB, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return assign(operation.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return assign(operation.bias, value, bytes);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
      return assign(operation.aScale, value, bytes);
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
      return assign(operation.bScale, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER:
      return assign(operation.aux, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD:
      return assign(operation.auxLeading, value, bytes);
    default:
      throw Violation(concat("attribute ", name, " is not emulated"));
    }
  });
}

cublasStatus_t
cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
  return ltCall([&] { *preference = new Preference{}; });
}

cublasStatus_t
cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return ltCall([&] { delete static_cast<Preference *>(preference); });
}

cublasStatus_t
cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque,
                                     cublasLtMatmulPreferenceAttributes_t name,
                                     const void *value, size_t bytes) {
  return ltCall([&] {
    auto &preference = *static_cast<Preference *>(opaque);
    if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      return assign(preference.workspaceBytes, value, bytes);
    if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
      return assign(preference.reductionSchemes, value, bytes);
    size_t operand = name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    require(operand < preference.alignments.size(), "preference ", name,
            " is not emulated");
    assign(preference.alignments[operand], value, bytes);
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c,
    cublasLtMatrixLayout_t d, cublasLtMatmulPreference_t preference, int wanted,
    cublasLtMatmulHeuristicResult_t choices[], int *count) {
  return ltCall([&] {
    require(wanted > 0, "the heuristic is asked for ", wanted, " algorithms");
    [[maybe_unused]] Matmul checked(operation, a, b, c, d);
    Promises promises = *static_cast<Preference *>(preference);
    choices[0] = {{}, promises.workspaceBytes, CUBLAS_STATUS_SUCCESS, 1};
    std::memcpy(&choices[0].algo, &promises, sizeof(promises));
    *count = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a,
                              cublasLtMatrixLayout_t aLayout, const void *b,
                              cublasLtMatrixLayout_t bLayout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t cLayout,
                              void *d, cublasLtMatrixLayout_t dLayout,
                              const cublasLtMatmulAlgo_t *algorithm,
                              void *memory, size_t bytes, cudaStream_t stream) {
  return ltCall([&] {
    require(algorithm != nullptr, "a matmul without the heuristic's algorithm");
    Promises promises;
    std::memcpy(static_cast<void *>(&promises), algorithm, sizeof(promises));
    Matmul matmul(operation, aLayout, bLayout, cLayout, dLayout);
    std::array at{reinterpret_cast<uint64_t>(a), reinterpret_cast<uint64_t>(b),
                  reinterpret_cast<uint64_t>(c), reinterpret_cast<uint64_t>(d)};
    Region workspace = workspaceAt(memory, bytes);
    matmul.check(at, promises, workspace);
    trace('K');
    machine().enqueueNow(stream, [=, scale = *static_cast<const float *>(alpha),
                                  kept = *static_cast<const float *>(beta)] {
      workspace.spoil();
      matmul.run(at, scale, kept);
    });
  });
}

// NOLINTEND(readability-identifier-naming)
