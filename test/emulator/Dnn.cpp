// Emulates cuDNN's convolutions. It takes only what cuDNN's tables promise
// for channels-last tensors.

#include "Floats.h"
#include "Machine.h"

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <numeric>

using namespace emulator;

// NOLINTBEGIN(readability-identifier-naming)

namespace {
/// An image or a filter: [N or K, C, spatial...], packed with C innermost.
struct Packed {
  int64_t count() const {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1},
                           std::multiplies());
  }
  FloatArray at(const void *address) const {
    require(reinterpret_cast<uint64_t>(address) % 16 == 0,
            "a tensor is not aligned to 16 bytes");
    return {machine().contentsOf(address, count() * widthOf(format)), format};
  }

  Format format = Format::F32;
  std::vector<int> shape;
};
} // namespace

struct cudnnContext {
  CUstream stream = nullptr;
};
struct cudnnTensorStruct : Packed {};
struct cudnnFilterStruct : Packed {};
struct cudnnConvolutionStruct {
  std::vector<int> padding, strides, dilations;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

enum class Result : uint8_t { Output, Image, Filter };

/// Of the algorithms that are ranked, the first gives NaN in place of sums that
/// would differ from run to run, the second is not supported, and the third
/// takes more workspace than any call has.
constexpr int unorderedAlgorithm = 0, unsupportedAlgorithm = 2,
              greedyAlgorithm = 3, goodAlgorithm = 1;

size_t workspaceBytesOf(int algorithm) {
  return algorithm == greedyAlgorithm ? size_t{1} << 41 : 1000;
}

std::string lastError;

cudnnStatus_t statusOf(int algorithm) {
  if (algorithm != unsupportedAlgorithm && settings().fault != "no-algorithm")
    return CUDNN_STATUS_SUCCESS;
  lastError = "no emulated engine takes these shapes";
  return CUDNN_STATUS_NOT_SUPPORTED;
}

template <typename Body>
cudnnStatus_t dnnCall(Body body) {
  return guarded(CUDNN_STATUS_BAD_PARAM, body);
}

void describe(Packed &packed, cudnnTensorFormat_t layout, cudnnDataType_t type,
              int rank, const int *shape) {
  require(layout == CUDNN_TENSOR_NHWC, "only NHWC is emulated");
  require(rank == 4 || rank == 5, "a convolution's tensor of rank ", rank);
  require(type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_HALF ||
              type == CUDNN_DATA_BFLOAT16,
          "data type ", type, " is not emulated");
  packed = {type == CUDNN_DATA_FLOAT
                ? Format::F32
                : (type == CUDNN_DATA_HALF ? Format::F16 : Format::BF16),
            {shape, shape + rank}};
  require(*std::ranges::min_element(packed.shape) > 0 &&
              packed.count() <= INT32_MAX,
          "a tensor has no elements, or too many");
}

struct Convolution {
  Convolution(const Packed &x, const Packed &w,
              const cudnnConvolutionStruct &window, const Packed &y)
      : x(x), w(w), y(y), window(window) {
    size_t rank = window.padding.size() + 2;
    require(x.shape.size() == rank && w.shape.size() == rank &&
                y.shape.size() == rank,
            "a convolution's ranks differ");
    require(x.format == w.format && x.format == y.format,
            "a convolution's types differ");
    require(x.shape[0] == y.shape[0] && w.shape[0] == y.shape[1] &&
                w.shape[1] * window.groups == x.shape[1] &&
                w.shape[0] % window.groups == 0,
            "a convolution's batch or channels differ");
    for (size_t d = 0; d + 2 < rank; ++d) {
      int room = x.shape[d + 2] + 2 * window.padding[d] -
                 ((w.shape[d + 2] - 1) * window.dilations[d] + 1);
      require(room >= 0 && y.shape[d + 2] == 1 + room / window.strides[d],
              "a convolution's output has the wrong size");
    }
  }

  /// The input pixel under one tap of an output pixel; negative in the padding.
  int64_t inputPixel(int64_t output, int64_t tap) const {
    int64_t pixel = 0, stride = 1;
    for (size_t d = window.padding.size(); d-- > 0;) {
      int64_t at = output % y.shape[d + 2] * window.strides[d] +
                   tap % w.shape[d + 2] * window.dilations[d] -
                   window.padding[d];
      if (at < 0 || at >= x.shape[d + 2])
        return -1;
      pixel += at * stride;
      stride *= x.shape[d + 2];
      output /= y.shape[d + 2];
      tap /= w.shape[d + 2];
    }
    return pixel + output * stride;
  }

  /// Each direction sums the products of two of y, x and w into the third.
  void run(Result result, std::array<const void *, 3> addresses,
           bool isOrdered) const {
    std::array<const Packed *, 3> tensors{&y, &x, &w};
    auto made = static_cast<size_t>(result);
    size_t left = (made + 1) % 3, right = (made + 2) % 3;
    auto read = [&](size_t which) {
      FloatArray array = tensors[which]->at(addresses[which]);
      std::vector<float> values(tensors[which]->count());
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = x.format == Format::F32 && window.math != CUDNN_FMA_MATH
                        ? toTf32(array.get(i))
                        : array.get(i);
      return values;
    };
    std::vector<float> lefts = read(left), rights = read(right);
    std::vector<double> sums(tensors[made]->count());

    int64_t filters = w.shape[0], channels = w.shape[1];
    int64_t taps = w.count() / filters / channels;
    for (int64_t output = 0; output < y.count() / filters; ++output) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        int64_t input = inputPixel(output, settings().fault == "flipped-filter"
                                               ? taps - 1 - tap
                                               : tap);
        for (int64_t k = 0; input >= 0 && k < filters; ++k) {
          int64_t group = k / (filters / window.groups);
          for (int64_t c = 0; c < channels; ++c) {
            std::array at{output * filters + k,
                          input * x.shape[1] + group * channels + c,
                          (k * taps + tap) * channels + c};
            sums[at[made]] += double{lefts[at[left]]} * rights[at[right]];
          }
        }
      }
    }
    FloatArray target = tensors[made]->at(addresses[made]);
    for (size_t i = 0; i < sums.size(); ++i)
      target.set(i,
                 isOrdered ? static_cast<float>(sums[i]) : __builtin_nanf(""));
  }

  cudnnStatus_t enqueue(cudnnHandle_t handle, Result result, const void *alpha,
                        const void *beta, int algorithm, void *workspace,
                        size_t bytes,
                        std::array<const void *, 3> addresses) const {
    if (cudnnStatus_t status = statusOf(algorithm))
      return status;
    require(*static_cast<const float *>(alpha) == 1 &&
                *static_cast<const float *>(beta) == 0,
            "blending is not emulated");
    require(bytes >= workspaceBytesOf(algorithm), "the workspace is too small");
    trace('K');
    machine().enqueueNow(handle->stream, [=, *this] {
      std::memset(machine().contentsOf(workspace, bytes), 0xff, bytes);
      run(result, addresses, algorithm != unorderedAlgorithm);
    });
    return CUDNN_STATUS_SUCCESS;
  }

  template <typename Ranking>
  void rank(int wanted, int *count, Ranking *ranked) const {
    *count = 0;
    for (int algorithm : {unorderedAlgorithm, unsupportedAlgorithm,
                          greedyAlgorithm, goodAlgorithm})
      if (*count < wanted)
        ranked[(*count)++] = {static_cast<decltype(ranked->algo)>(algorithm),
                              statusOf(algorithm),
                              -1,
                              workspaceBytesOf(algorithm),
                              algorithm == unorderedAlgorithm
                                  ? CUDNN_NON_DETERMINISTIC
                                  : CUDNN_DETERMINISTIC,
                              window.math};
  }

  static cudnnStatus_t measure(int algorithm, size_t *bytes) {
    *bytes = workspaceBytesOf(algorithm);
    return statusOf(algorithm);
  }

  Packed x, w, y;
  cudnnConvolutionStruct window;
};

template <typename T>
cudnnStatus_t create(T **made) {
  *made = new T;
  return CUDNN_STATUS_SUCCESS;
}

template <typename T>
cudnnStatus_t destroy(T *made) {
  delete made;
  return CUDNN_STATUS_SUCCESS;
}

using Image = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Window = cudnnConvolutionDescriptor_t;

} // namespace

const char *cudnnGetErrorString(cudnnStatus_t) {
  return "refused by the emulator";
}

void cudnnGetLastErrorString(char *message, size_t bytes) {
  std::snprintf(message, bytes, "%s", std::exchange(lastError, {}).c_str());
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) { return create(handle); }
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return destroy(handle); }
cudnnStatus_t cudnnCreateTensorDescriptor(Image *x) { return create(x); }
cudnnStatus_t cudnnDestroyTensorDescriptor(Image x) { return destroy(x); }
cudnnStatus_t cudnnCreateFilterDescriptor(Filter *w) { return create(w); }
cudnnStatus_t cudnnDestroyFilterDescriptor(Filter w) { return destroy(w); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(Window *c) { return create(c); }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(Window c) { return destroy(c); }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return dnnCall([&] { handle->stream = stream; });
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *stream) {
  return dnnCall([&] { *stream = handle->stream; });
}

cudnnStatus_t cudnnSetTensorNdDescriptorEx(Image x, cudnnTensorFormat_t layout,
                                           cudnnDataType_t type, int rank,
                                           const int shape[]) {
  return dnnCall([&] { describe(*x, layout, type, rank, shape); });
}

cudnnStatus_t cudnnSetFilterNdDescriptor(Filter w, cudnnDataType_t type,
                                         cudnnTensorFormat_t layout, int rank,
                                         const int shape[]) {
  return dnnCall([&] { describe(*w, layout, type, rank, shape); });
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(
    Window window, int rank, const int padding[], const int strides[],
    const int dilations[], cudnnConvolutionMode_t mode, cudnnDataType_t type) {
  return dnnCall([&] {
    require(mode == CUDNN_CROSS_CORRELATION && type == CUDNN_DATA_FLOAT,
            "only cross-correlation with sums in f32 is emulated");
    for (int d = 0; d < rank; ++d)
      require(padding[d] >= 0 && strides[d] > 0 && dilations[d] > 0,
              "a window's padding, stride or dilation is out of range");
    window->padding.assign(padding, padding + rank);
    window->strides.assign(strides, strides + rank);
    window->dilations.assign(dilations, dilations + rank);
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(Window window, int groups) {
  return dnnCall([&] { window->groups = groups; });
}

cudnnStatus_t cudnnSetConvolutionMathType(Window window, cudnnMathType_t math) {
  return dnnCall([&] { window->math = math; });
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t, Image x, Filter w, Window c, Image y, int wanted, int *count,
    cudnnConvolutionFwdAlgoPerf_t *ranked) {
  return dnnCall(
      [&] { Convolution(*x, *w, *c, *y).rank(wanted, count, ranked); });
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t, Filter w, Image y, Window c, Image x, int wanted, int *count,
    cudnnConvolutionBwdDataAlgoPerf_t *ranked) {
  return dnnCall(
      [&] { Convolution(*x, *w, *c, *y).rank(wanted, count, ranked); });
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t, Image x, Image y, Window c, Filter w, int wanted, int *count,
    cudnnConvolutionBwdFilterAlgoPerf_t *ranked) {
  return dnnCall(
      [&] { Convolution(*x, *w, *c, *y).rank(wanted, count, ranked); });
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t, Image, Filter, Window, Image,
    cudnnConvolutionFwdAlgo_t algorithm, size_t *bytes) {
  return Convolution::measure(algorithm, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t, Filter, Image, Window, Image,
    cudnnConvolutionBwdDataAlgo_t algorithm, size_t *bytes) {
  return Convolution::measure(algorithm, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t, Image, Image, Window, Filter,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t *bytes) {
  return Convolution::measure(algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha,
                                      Image x, const void *image, Filter w,
                                      const void *filter, Window c,
                                      cudnnConvolutionFwdAlgo_t algorithm,
                                      void *workspace, size_t bytes,
                                      const void *beta, Image y, void *output) {
  return dnnCall([&] {
    return Convolution(*x, *w, *c, *y)
        .enqueue(handle, Result::Output, alpha, beta, algorithm, workspace,
                 bytes, {output, image, filter});
  });
}

cudnnStatus_t
cudnnConvolutionBackwardData(cudnnHandle_t handle, const void *alpha, Filter w,
                             const void *filter, Image y, const void *output,
                             Window c, cudnnConvolutionBwdDataAlgo_t algorithm,
                             void *workspace, size_t bytes, const void *beta,
                             Image x, void *image) {
  return dnnCall([&] {
    return Convolution(*x, *w, *c, *y)
        .enqueue(handle, Result::Image, alpha, beta, algorithm, workspace,
                 bytes, {output, image, filter});
  });
}

cudnnStatus_t cudnnConvolutionBackwardFilter(
    cudnnHandle_t handle, const void *alpha, Image x, const void *image,
    Image y, const void *output, Window c,
    cudnnConvolutionBwdFilterAlgo_t algorithm, void *workspace, size_t bytes,
    const void *beta, Filter w, void *filter) {
  return dnnCall([&] {
    return Convolution(*x, *w, *c, *y)
        .enqueue(handle, Result::Filter, alpha, beta, algorithm, workspace,
                 bytes, {output, image, filter});
  });
}

// NOLINTEND(readability-identifier-naming)
