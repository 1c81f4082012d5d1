// The library calls of docs/program-format.md, as steps on a GPU.

#ifndef EPL_RUNTIME_CUDA_LIBRARYCALLS_H
#define EPL_RUNTIME_CUDA_LIBRARYCALLS_H

#include "CUDA/Gpu.h"
#include "epl/Runtime/Program.h"

struct cublasContext;
struct cublasLtContext;
struct cudnnContext;

namespace epl::runtime::cuda {

/// A strided tensor on the GPU.
struct Operand {
  /// Row-major, unless `order` lists the dimensions from the outermost.
  static Operand dense(std::byte *data, ElementType type, const Shape &shape,
                       std::vector<size_t> order = {});

  int64_t bytes() const { return elementCount(shape) * byteWidth(type); }
  Floats floats() const;
  Operand slice(size_t dim, int64_t first, int64_t count) const;
  /// With the last two dimensions exchanged.
  Operand transposed() const;

  std::byte *data;
  ElementType type;
  Shape shape, strides;
};

/// What all calls share. A library is loaded when a call first needs it.
struct Handles {
  Gpu &gpu;
  bool allowsTf32;
  /// For batched matmuls whose calls have less.
  Memory minBlasWorkspace;
  Owned<cublasContext *> blas;
  Owned<cublasLtContext *> blasLt;
  Owned<cudnnContext *> dnn;
  /// The sizes of grouped matmuls as they were last read, by their address.
  std::map<const std::byte *, std::vector<int64_t>> groupSizes;
};

/// Bound to the compute stream.
cudnnContext *dnnOf(Handles &handles);

/// One call, while it is turned into steps.
class Call {
public:
  Call(Handles &handles, const CallOp &op, std::byte *arena);

  /// A part of the call's workspace. Fails if too little is left.
  std::byte *temporary(int64_t bytes);
  Operand temporary(ElementType type, const Shape &shape,
                    std::vector<size_t> order = {});
  /// The rest of the workspace, which one step at a time may use.
  std::byte *spare() const;
  int64_t spareBytes() const { return workspaceBytes - workspaceTaken; }

  /// c = a b, or c += a b, for each index of the leading dimensions.
  void multiply(const Operand &a, const Operand &b, const Operand &c,
                bool accumulates = false);
  /// It converts between types of float.
  void copy(const Operand &source, const Operand &target);
  /// `target` must be dense.
  void clear(const Operand &target);

  Handles &handles;
  Gpu &gpu;
  const std::string &routine;
  const nlohmann::json &attributes;
  std::vector<Operand> inputs, outputs;
  Steps steps;

private:
  std::byte *workspace;
  int64_t workspaceBytes, workspaceTaken = 0;
};

void addMatmul(Call &call);
void addGroupedMatmul(Call &call);
void addSort(Call &call);
void addConvolution(Call &call);
void addAttention(Call &call);
void addAttentionGrad(Call &call);

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_LIBRARYCALLS_H
