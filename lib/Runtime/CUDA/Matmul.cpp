// Matmuls of two matrices, with their epilogues, through cuBLASLt.

#include "CUDA/Matmul.h"

#include "Support/Messages.h"

#include <cublasLt.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>

namespace epl::runtime::cuda {

void check(cublasStatus_t status, const char *call) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLAS failed in ", call, ": ",
         EPL_FIND(BlasLt, cublasLtGetStatusString)(status));
}

namespace {

/// What is done to a b before it is stored. An absent operand is null.
struct Epilogue {
  cublasLtEpilogue_t kind = CUBLASLT_EPILOGUE_DEFAULT;
  /// `aux` lies as the result does.
  std::byte *bias = nullptr, *aux = nullptr;
  /// The numbers by which 8-bit factors are multiplied.
  std::byte *aScale = nullptr, *bScale = nullptr;
};

cublasLtHandle_t blasLtOf(Handles &handles) {
  if (!handles.blasLt) {
    cublasLtHandle_t handle = nullptr;
    EPL_CALL(BlasLt, cublasLtCreate, &handle);
    handles.blasLt = {handle, EPL_FIND(BlasLt, cublasLtDestroy)};
  }
  return handles.blasLt.get();
}

Owned<cublasLtMatrixLayout_t> describeLayout(const Matrix &matrix) {
  bool isTransposed = matrix.operation == CUBLAS_OP_T;
  cublasLtMatrixLayout_t layout = nullptr;
  EPL_CALL(BlasLt, cublasLtMatrixLayoutCreate, &layout, matrix.type,
           isTransposed ? matrix.columns : matrix.rows,
           isTransposed ? matrix.rows : matrix.columns, matrix.leading);
  return {layout, EPL_FIND(BlasLt, cublasLtMatrixLayoutDestroy)};
}

/// Up to the 256 bytes that cuBLASLt assumes unless it is told otherwise.
uint32_t alignmentOf(const std::byte *address) {
  return 1U << std::countr_zero(asDevicePointer(address) | 256);
}

class LtMatmul {
public:
  /// c must lie by columns.
  LtMatmul(Call &call, const Triple<Operand> &operands, bool accumulates,
           const Epilogue &epilogue = {})
      : handle(blasLtOf(call.handles)), stream(call.gpu.compute()),
        a(operands[0].data), b(operands[1].data), result(operands[2].data),
        beta(accumulates ? 1 : 0), workspace(call.spare()),
        workspaceBytes(call.spareBytes()) {
    for (size_t i = 0; i < operands.size(); ++i)
      layouts[i] = describeLayout(Matrix(operands[i]));
    describeOperation(call, operands, epilogue);
    chooseAlgorithm(operands[2].type);
  }

  void operator()() const {
    float alpha = 1;
    EPL_CALL(BlasLt, cublasLtMatmul, handle, operation.get(), &alpha, a,
             layouts[0].get(), b, layouts[1].get(), &beta, result,
             layouts[2].get(), result, layouts[2].get(), &algorithm, workspace,
             workspaceBytes, stream);
  }

private:
  void describeOperation(const Call &call, const Triple<Operand> &operands,
                         const Epilogue &epilogue) {
    cublasLtMatmulDesc_t raw = nullptr;
    EPL_CALL(BlasLt, cublasLtMatmulDescCreate, &raw,
             computeTypeOf(call, operands[0]), CUDA_R_32F);
    operation = {raw, EPL_FIND(BlasLt, cublasLtMatmulDescDestroy)};
    auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
      EPL_CALL(BlasLt, cublasLtMatmulDescSetAttribute, raw, name,
               static_cast<const void *>(&value), sizeof(value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, Matrix(operands[0]).operation);
    set(CUBLASLT_MATMUL_DESC_TRANSB, Matrix(operands[1]).operation);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue.kind);
    if (epilogue.bias != nullptr)
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue.bias);
    if (epilogue.aScale != nullptr) {
      set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, epilogue.aScale);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, epilogue.bScale);
    }
    if (epilogue.aux != nullptr) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, epilogue.aux);
      set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD,
          int64_t{Matrix(operands[2]).leading});
    }
  }

  /// The heuristic's first choice. Timing the others would gain little, and
  /// could give other bits in the next run.
  void chooseAlgorithm(ElementType resultType) {
    cublasLtMatmulPreference_t raw = nullptr;
    EPL_CALL(BlasLt, cublasLtMatmulPreferenceCreate, &raw);
    Owned<cublasLtMatmulPreference_t> preference(
        raw, EPL_FIND(BlasLt, cublasLtMatmulPreferenceDestroy));
    auto set = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      EPL_CALL(BlasLt, cublasLtMatmulPreferenceSetAttribute, raw, name, &value,
               sizeof(value));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspaceBytes);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignmentOf(a));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignmentOf(b));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignmentOf(result));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignmentOf(result));
    // The other schemes round partial sums to the result's type.
    if (resultType != ElementType::F32)
      set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
          uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

    std::array<cublasLtMatmulHeuristicResult_t, 8> choices{};
    int count = 0;
    EPL_CALL(BlasLt, cublasLtMatmulAlgoGetHeuristic, handle, operation.get(),
             layouts[0].get(), layouts[1].get(), layouts[2].get(),
             layouts[2].get(), raw, choices.size(), choices.data(), &count);
    if (count == 0 || choices.front().state != CUBLAS_STATUS_SUCCESS)
      fail("cuBLASLt has no algorithm for it within ", workspaceBytes,
           " bytes of workspace");
    algorithm = choices.front().algo;
  }

  cublasLtHandle_t handle;
  CUstream stream;
  std::byte *a, *b, *result;
  float beta;
  std::byte *workspace;
  uint64_t workspaceBytes;
  Triple<Owned<cublasLtMatrixLayout_t>> layouts;
  Owned<cublasLtMatmulDesc_t> operation;
  cublasLtMatmulAlgo_t algorithm{};
};

/// cuBLAS writes only by columns, and a result by rows is its transpose's.
Triple<Operand> transposed(const Operand &a, const Operand &b,
                           const Operand &c) {
  return {b.transposed(), a.transposed(), c.transposed()};
}

cublasLtEpilogue_t epilogueKindOf(const std::string &name, bool hasBias,
                                  bool savesInput) {
  if (name == "gelu" && savesInput)
    return hasBias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS
                   : CUBLASLT_EPILOGUE_GELU_AUX;
  if (savesInput)
    fail("only the epilogue 'gelu' has a second output");
  if (name == "none")
    return hasBias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  if (name == "relu")
    return hasBias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  if (name == "gelu")
    return hasBias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  if (name != "gelu_grad" || hasBias)
    fail("there is no epilogue ", quote(name), hasBias ? " with a bias" : "");
  return CUBLASLT_EPILOGUE_DGELU;
}

/// cuBLASLt is told the result's layout for the aux too.
std::byte *auxOf(const Operand &result, const Operand &other) {
  bool isAlike = other.type == result.type && other.shape == result.shape;
  for (size_t dim = 0; isAlike && dim < result.shape.size(); ++dim)
    isAlike =
        result.shape[dim] == 1 || other.strides[dim] == result.strides[dim];
  if (!isAlike)
    fail("its aux must have the result's type, shape and strides");
  return other.data;
}

Epilogue epilogueOf(const Call &call) {
  const Operand &c = call.outputs.at(0);
  std::string name = call.attributes.value("epilogue", "none");
  bool hasBias = call.attributes.value("has_bias", false);
  bool savesInput = call.outputs.size() > 1;
  Epilogue epilogue{epilogueKindOf(name, hasBias, savesInput)};
  if (hasBias) {
    const Operand &bias = call.inputs.at(2);
    if (bias.type != c.type || bias.shape != Shape{c.shape.back()} ||
        bias.strides.front() != 1)
      fail("its bias must be one dense row of the result's type");
    epilogue.bias = bias.data;
  }
  if (name == "gelu_grad")
    epilogue.aux = auxOf(c, call.inputs.at(2));
  if (savesInput)
    epilogue.aux = auxOf(c, call.outputs[1]);
  return epilogue;
}

void addFp8Matmul(Call &call, bool accumulates) {
  constexpr int minArchitecture = 89;
  if (int own = call.gpu.arch(); own < minArchitecture)
    fail("amp.dtype=fp8 needs a GPU of sm_", minArchitecture,
         " or later, but this one is sm_", own, "; use amp.dtype=bf16");
  const Operand &a = call.inputs.at(0), &b = call.inputs.at(1);
  const Operand &c = call.outputs.at(0);
  Triple<Operand> operands{a, b, c};
  Epilogue scales{.aScale = call.inputs.at(2).data,
                  .bScale = call.inputs.at(3).data};
  if (Matrix(c).operation == CUBLAS_OP_T) {
    operands = transposed(a, b, c);
    std::swap(scales.aScale, scales.bScale);
  }
  call.steps.emplace_back(LtMatmul(call, operands, accumulates, scales));
}

} // namespace

int asInt(int64_t number) {
  if (number > INT32_MAX)
    fail("cuBLAS takes sizes and strides up to ", INT32_MAX, ", not ", number);
  return static_cast<int>(number);
}

Matrix::Matrix(const Operand &operand)
    : rows(asInt(operand.shape[operand.shape.size() - 2])),
      columns(asInt(operand.shape.back())) {
  int64_t down = operand.strides[operand.shape.size() - 2];
  int64_t across = operand.strides.back();
  if ((rows == 1 || down == 1) && (columns == 1 || across >= rows)) {
    leading = asInt(columns == 1 ? rows : across);
  } else {
    operation = CUBLAS_OP_T;
    leading = asInt(rows == 1 ? columns : down);
  }
  if (operand.type == ElementType::E4M3)
    type = CUDA_R_8F_E4M3;
  else if (operand.type == ElementType::E5M2)
    type = CUDA_R_8F_E5M2;
  else if (operand.type != ElementType::F32)
    type = operand.type == ElementType::F16 ? CUDA_R_16F : CUDA_R_16BF;
}

cublasComputeType_t computeTypeOf(const Call &call, const Operand &factor) {
  return call.handles.allowsTf32 && factor.type == ElementType::F32
             ? CUBLAS_COMPUTE_32F_FAST_TF32
             : CUBLAS_COMPUTE_32F;
}

void Call::multiply(const Operand &a, const Operand &b, const Operand &c,
                    bool accumulates) {
  Triple<Operand> operands{a, b, c};
  if (Matrix(c).operation == CUBLAS_OP_T)
    operands = transposed(a, b, c);
  if (elementCount(Shape(c.shape.begin(), c.shape.end() - 2)) > 1)
    return addBatchedMatmul(*this, operands, accumulates);
  steps.emplace_back(LtMatmul(*this, operands, accumulates));
}

void addMatmul(Call &call) {
  const Operand &a = call.inputs.at(0), &b = call.inputs.at(1);
  const Operand &c = call.outputs.at(0);
  bool accumulates = call.attributes.value("adds", false);
  if (call.attributes.contains("fp8_formats"))
    return addFp8Matmul(call, accumulates);
  Epilogue epilogue = epilogueOf(call);
  if (epilogue.kind == CUBLASLT_EPILOGUE_DEFAULT)
    return call.multiply(a, b, c, accumulates);

  if (c.shape.size() != 2 || c.strides.back() != 1)
    fail("with an epilogue, its result must be one row-major matrix");
  call.steps.emplace_back(
      LtMatmul(call, transposed(a, b, c), accumulates, epilogue));
}

} // namespace epl::runtime::cuda
