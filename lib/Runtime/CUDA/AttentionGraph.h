// cuDNN's attention, through its graph API. This is the seam at which the
// emulator stands in, so it holds no logic.
//
// It cannot express a bias, sequence lengths, dropout or the default gradient.
// On an H100 with cuDNN 9.19, the gradient with a bias of [B, 1, 1, S] was
// wrong without an error, lengths left padded rows undefined, and the default
// gradient differed from run to run.

#ifndef EPL_RUNTIME_CUDA_ATTENTIONGRAPH_H
#define EPL_RUNTIME_CUDA_ATTENTIONGRAPH_H

#include <array>
#include <compare>
#include <cstdint>

struct cudnnContext; // NOLINT(readability-identifier-naming)

namespace epl::runtime::cuda {

struct AttentionProblem {
  /// The forward pass has only those up to `Stats`, which is the lse.
  enum Id : uint8_t {
    Q,
    K,
    V,
    Out,
    Stats,
    OutGrad,
    QGrad,
    KGrad,
    VGrad,
    Count
  };

  /// By batch, head, row and column.
  struct Tensor {
    auto operator<=>(const Tensor &) const = default;

    std::array<int64_t, 4> shape, strides;
  };

  auto operator<=>(const AttentionProblem &) const = default;
  int tensorCount() const { return isGrad ? Count : OutGrad; }

  bool isGrad, isBrainFloat, causal;
  float scale;
  std::array<Tensor, Count> tensors;
};

/// A built plan. Building it and running it throw std::runtime_error with
/// cuDNN's reason.
class AttentionGraph {
public:
  using Pointers = std::array<void *, AttentionProblem::Count>;

  virtual ~AttentionGraph() = default;
  virtual int64_t workspaceBytes() const = 0;
  /// On the stream of the handle that built it.
  virtual void execute(const Pointers &pointers, void *workspace) = 0;
};

/// `library` is the loaded libcudnn. The caller owns the result.
AttentionGraph *buildAttentionGraph(void *library, cudnnContext *handle,
                                    const AttentionProblem &problem);

/// A libcudnn that exports a function of this name, and of the type above, is
/// the emulator.
inline constexpr const char *emulatedGraphSymbol = "eplEmulateAttentionGraph";

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_ATTENTIONGRAPH_H
