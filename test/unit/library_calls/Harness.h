// Runs a routine on seeded tensors and compares it with a reference.

#ifndef EPL_TEST_UNIT_ROUTINES_HARNESS_H
#define EPL_TEST_UNIT_ROUTINES_HARNESS_H

#include "epl/Runtime/LibraryCall.h"

#include <nlohmann/json.hpp>

#include <functional>
#include <random>

namespace epl::runtime::test {

using Index = std::vector<int64_t>;

/// Visits the indices of a shape in row-major order.
void forEachIndex(const Index &shape,
                  const std::function<void(const Index &)> &visit);

Index join(Index first, const Index &second);

/// An arena, and beside it the value that each output element should get.
class Harness {
public:
  explicit Harness(unsigned seed) : random(seed) {}

  int64_t between(int64_t low, int64_t high);
  bool oneIn(int64_t count) { return between(1, count) == 1; }

  /// A tensor of random values. `order` lists dimensions from the outermost in
  /// memory, row-major by default, and `gap` elements follow each.
  View tensor(const Index &shape, Index order = {}, int64_t gap = 0);
  View image(const Index &shape);
  View integers(const Index &shape, const std::vector<int64_t> &values);

  float &value(const View &view, const Index &index);

  /// Starts at zero.
  double &expected(const View &view, const Index &index);

  /// Checks the outputs under each thread count and vector width, that a second
  /// run gives the same bits, and that nothing else is written. The outputs
  /// stay in the arena. `tolerance` is relative to an output's largest value.
  void check(const std::string &routine, const std::vector<View> &inputs,
             const std::vector<View> &outputs, const nlohmann::json &attributes,
             double tolerance = 1e-5);

private:
  void compare(const std::vector<size_t> &places, double tolerance) const;

  std::mt19937 random;
  std::vector<float> arena;
  std::vector<double> reference;
};

/// The message with which preparing this call fails.
std::string refusal(const std::string &routine, const std::vector<View> &inputs,
                    const std::vector<View> &outputs,
                    const nlohmann::json &attributes);

} // namespace epl::runtime::test

#endif // EPL_TEST_UNIT_ROUTINES_HARNESS_H
