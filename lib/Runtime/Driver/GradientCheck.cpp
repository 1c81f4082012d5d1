#include "Driver/GradientCheck.h"

#include "Support/Messages.h"

#include <cmath>

namespace epl::runtime {
namespace {

/// A gradient's squared norm, and its product with a random vector.
constexpr std::string_view squarePrefix = "epl.square/",
                           probePrefix = "epl.probe/";

std::map<std::string, double> digestsOf(const Runner &runner) {
  std::map<std::string, double> digests;
  for (const Output &output : runner.outputs())
    if (output.name.starts_with(squarePrefix) ||
        output.name.starts_with(probePrefix))
      digests[output.name] = runner.readScalar(output);
  return digests;
}

} // namespace

GradientCheck::GradientCheck(Session &session, const Task &task,
                             const Batch &batch, int64_t step,
                             std::span<const double> learningRates) {
  Runner plain(session, task, "check");
  plain.run(batch, step, learningRates);
  expected = digestsOf(plain);
}

void GradientCheck::compare(const Runner &training) const {
  std::map<std::string, double> actual = digestsOf(training);
  double total = 0, worst = 0;
  for (const auto &[name, value] : expected)
    total += name.starts_with(squarePrefix) ? value : 0;
  // A gradient that is truly zero is all rounding, so each is granted a little
  // of the whole. The two runs may also round different messages to bf16.
  constexpr double tolerance = 0.03, grantedShare = 1e-3;
  for (const auto &[name, square] : expected) {
    if (!name.starts_with(squarePrefix) || total == 0)
      continue;
    std::string weight = name.substr(squarePrefix.size()),
                probe = concat(probePrefix, weight);
    double difference =
        std::max(std::abs(std::sqrt(actual.at(name)) - std::sqrt(square)),
                 std::abs(actual.at(probe) - expected.at(probe))) /
        (std::sqrt(square) + grantedShare * std::sqrt(total));
    if (!(difference <= tolerance))
      fail("with recomputation, the gradient of ", quote(weight),
           " differs by ", difference,
           " of its norm; leave out gradient_checkpoint.type, and report this");
    worst = std::max(worst, difference);
  }
  printNote(concat("recomputation changes no gradient by more than ", worst,
                   " of its norm"));
}

} // namespace epl::runtime
