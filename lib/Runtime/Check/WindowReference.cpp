// Convolutions, pooling and their gradients, an element at a time.

#include "Check/Trial.h"

#include <nlohmann/json.hpp>

namespace epl::runtime::check {
namespace {

/// Images and filters have two dimensions before their spatial ones.
constexpr size_t firstSpatial = 2;

/// Steps the spatial part of `index` through `sizes`, in row-major order.
template <typename Visit>
void forEachPosition(Shape &index, const Shape &sizes, const Visit &visit,
                     size_t dim = firstSpatial) {
  if (dim == sizes.size()) {
    visit();
    return;
  }
  for (index[dim] = 0; index[dim] < sizes[dim]; ++index[dim])
    forEachPosition(index, sizes, visit, dim + 1);
}

/// Each method sets the spatial part of its last argument, and tells whether
/// there is such a position.
class Window {
public:
  Window(const Trial &trial, const Operand &input, const Operand &output)
      : inputs(input.view.shape), outputs(output.view.shape) {
    trial.attributes.at("strides").get_to(strides);
    trial.attributes.at("dilations").get_to(dilations);
    trial.attributes.at("low").get_to(low);
  }

  bool findInput(const Shape &output, const Shape &tap, Shape &input) const {
    for (size_t i = 0, dim = firstSpatial; i < low.size(); ++i, ++dim) {
      input[dim] = output[dim] * strides[i] + tap[dim] * dilations[i] - low[i];
      if (input[dim] < 0 || input[dim] >= inputs[dim])
        return false;
    }
    return true;
  }

  bool findOutput(const Shape &input, const Shape &tap, Shape &output) const {
    for (size_t i = 0, dim = firstSpatial; i < low.size(); ++i, ++dim) {
      int64_t start = input[dim] + low[i] - tap[dim] * dilations[i];
      output[dim] = start / strides[i];
      if (start < 0 || start % strides[i] != 0 || output[dim] >= outputs[dim])
        return false;
    }
    return true;
  }

private:
  Shape inputs, outputs, strides, dilations, low;
};

struct Convolution {
  Convolution(const Trial &trial, const Operand &x, const Operand &w,
              const Operand &y)
      : x(x), w(w), y(y), window(trial, x, y), channels(w.view.shape[1]),
        filters(w.view.shape[0] /
                trial.attributes.at("groups").get<int64_t>()) {}

  /// Winograd's algorithm and the FFT spread an error to sums of few terms.
  static constexpr Sum empty{0, 1};

  Sum output(const Shape &out) const {
    Sum sum = empty;
    Shape in = out, tap = out;
    tap[0] = out[1];
    forEachPosition(tap, w.view.shape, [&] {
      if (!window.findInput(out, tap, in))
        return;
      for (tap[1] = 0; tap[1] < channels; ++tap[1]) {
        in[1] = out[1] / filters * channels + tap[1];
        sum.add(x.at(in) * w.at(tap));
      }
    });
    return sum;
  }

  Sum inputGrad(const Shape &in) const {
    Sum sum = empty;
    Shape out = in, tap = in;
    tap[1] = in[1] % channels;
    forEachPosition(tap, w.view.shape, [&] {
      if (!window.findOutput(in, tap, out))
        return;
      for (int64_t filter = 0; filter < filters; ++filter) {
        out[1] = tap[0] = in[1] / channels * filters + filter;
        sum.add(y.at(out) * w.at(tap));
      }
    });
    return sum;
  }

  Sum filterGrad(const Shape &tap) const {
    Sum sum = empty;
    Shape in = tap, out = tap;
    out[1] = tap[0];
    in[1] = tap[0] / filters * channels + tap[1];
    for (int64_t image = 0; image < x.view.shape[0]; ++image) {
      in[0] = out[0] = image;
      forEachPosition(out, y.view.shape, [&] {
        if (window.findInput(out, tap, in))
          sum.add(x.at(in) * y.at(out));
      });
    }
    return sum;
  }

  const Operand &x, &w, &y;
  Window window;
  /// Of one group.
  int64_t channels, filters;
};

struct Pooling {
  Pooling(const Trial &trial, const Operand &y)
      : x(trial.inputs.at(0)), y(y), window(trial, x, y),
        isMax(trial.attributes.at("kind") == "max") {
    trial.attributes.at("window").get_to(taps);
    taps.insert(taps.begin(), firstSpatial, 1);
  }

  /// Under `isMax`, only the first of the largest.
  std::vector<Shape> inputsOf(const Shape &out) const {
    std::vector<Shape> found;
    Shape in = out, tap = out;
    forEachPosition(tap, taps, [&] {
      if (!window.findInput(out, tap, in))
        return;
      if (!isMax || found.empty())
        found.push_back(in);
      else if (x.at(in) > x.at(found.front()))
        found.front() = in;
    });
    return found;
  }

  Sum output(const Shape &out) const {
    Sum sum;
    std::vector<Shape> inputs = inputsOf(out);
    for (const Shape &in : inputs)
      sum.add(x.at(in));
    if (isMax && inputs.empty())
      sum.value = -std::numeric_limits<double>::infinity();
    return sum;
  }

  Sum inputGrad(const Shape &in) const {
    Sum sum;
    Shape out = in, tap = in;
    forEachPosition(tap, taps, [&] {
      if (window.findOutput(in, tap, out) &&
          (!isMax || inputsOf(out).front() == in))
        sum.add(y.at(out));
    });
    return sum;
  }

  const Operand &x, &y;
  Window window;
  bool isMax;
  Shape taps;
};

} // namespace

void expectConvolution(Trial &trial) {
  Convolution reference(trial, trial.inputs.at(0), trial.inputs.at(1),
                        trial.outputs.at(0));
  trial.sample(0, std::bind_front(&Convolution::output, &reference));
}

void expectConvolutionInputGrad(Trial &trial) {
  Convolution reference(trial, trial.outputs.at(0), trial.inputs.at(1),
                        trial.inputs.at(0));
  trial.sample(0, std::bind_front(&Convolution::inputGrad, &reference));
}

void expectConvolutionFilterGrad(Trial &trial) {
  Convolution reference(trial, trial.inputs.at(0), trial.outputs.at(0),
                        trial.inputs.at(1));
  trial.sample(0, std::bind_front(&Convolution::filterGrad, &reference));
}

void expectPooling(Trial &trial) {
  Pooling reference(trial, trial.outputs.at(0));
  trial.sample(0, std::bind_front(&Pooling::output, &reference));
}

void expectPoolingGrad(Trial &trial) {
  Pooling reference(trial, trial.inputs.at(1));
  trial.sample(0, std::bind_front(&Pooling::inputGrad, &reference));
}

} // namespace epl::runtime::check
