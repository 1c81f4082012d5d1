// One library call on made-up inputs, and what some of its results must be.

#ifndef EPL_RUNTIME_CHECK_TRIAL_H
#define EPL_RUNTIME_CHECK_TRIAL_H

#include "epl/Runtime/Device.h"

#include <random>

namespace epl::runtime::check {

/// The elements from a view's first to its last.
int64_t extentOf(const View &view);

/// The contents of an operand. They follow from a rule, so the host need not
/// hold them.
class Operand {
public:
  /// It starts with values in [-1, 1) that every float type holds exactly.
  Operand(View view, int64_t number);

  double at(const Shape &index) const { return atPlace(placeOf(index)); }
  /// Rounds the value to the operand's type.
  void set(const Shape &index, double value);
  /// By the power of two that is nearest to `factor`.
  void scale(double factor);

  void writeTo(Device &device) const;
  double readFrom(Device &device, const Shape &index) const;

  View view;
  /// The value at each place in memory that was not `set`.
  std::function<double(int64_t)> rule;

private:
  int64_t placeOf(const Shape &index) const;
  double atPlace(int64_t place) const;

  std::map<int64_t, double> exceptions;
};

/// A sum, and the size of its terms, by which its rounding errors go.
struct Sum {
  void add(double term) { add(term, term * term); }
  void add(double term, double square) {
    value += term;
    squares += square;
  }

  double value = 0, squares = 0;
};

struct Sample {
  size_t output;
  Shape index;
  Sum expected;
};

struct Trial {
  explicit Trial(const CallOp &op);

  /// A random one, more often at an edge than chance would have it.
  int64_t pick(int64_t size);
  /// Adds random elements of an output. `compute` runs on several threads.
  void sample(size_t output, const std::function<Sum(const Shape &)> &compute);

  const nlohmann::json &attributes;
  /// `outputs` has what they hold before the call.
  std::vector<Operand> inputs, outputs;
  std::vector<Sample> samples;

private:
  std::mt19937_64 random;
};

// The references. Each may change the inputs, and then adds its samples.
void expectMatmul(Trial &trial);
void expectGroupedMatmul(Trial &trial);
void expectSort(Trial &trial);
void expectConvolution(Trial &trial);
void expectConvolutionInputGrad(Trial &trial);
void expectConvolutionFilterGrad(Trial &trial);
void expectPooling(Trial &trial);
void expectPoolingGrad(Trial &trial);
void expectAttention(Trial &trial);
void expectAttentionGrad(Trial &trial);

} // namespace epl::runtime::check

#endif // EPL_RUNTIME_CHECK_TRIAL_H
