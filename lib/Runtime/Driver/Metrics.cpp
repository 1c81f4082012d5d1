// Metrics of classifiers, defined as scikit-learn defines them.

#include "Driver/Metrics.h"

#include "Support/Messages.h"

#include <algorithm>
#include <cmath>

namespace epl::runtime {

static constexpr std::string_view macro = "macro_";

bool Metric::isKind(std::string_view kind) {
  return kind.starts_with(macro) || kind == "accuracy" || kind == "auc" ||
         kind == "precision" || kind == "recall" || kind == "f1";
}

Metric::Metric(std::string name, std::string_view kind)
    : name(std::move(name)), isMacro(kind.starts_with(macro)),
      kind(kind.substr(isMacro ? macro.size() : 0)) {}

void Metric::add(double value, double label) {
  if (label == ignoredLabel)
    return;
  bool isAuc = kind == "auc";
  bool isBinary = !isMacro && kind != "accuracy";
  for (double given : {label, isAuc ? label : value}) {
    if (std::trunc(given) != given)
      fail("the metric ", quote(name), " takes classes, but met ", given);
    if (isBinary && given != 0 && given != 1)
      fail("the metric ", quote(name), " takes the classes 0 and 1, but met ",
           given, isAuc ? "" : R"(; for more, export it with average="macro")");
  }
  if (isAuc) {
    sawNan |= std::isnan(value);
    (label == 1 ? positives : negatives).push_back(static_cast<float>(value));
    return;
  }
  byClass[value].predicted += 1;
  byClass[label].labelled += 1;
  byClass[label].right += value == label ? 1 : 0;
}

double Metric::ratioOf(const Counts &counts) const {
  double whole = kind == "precision" ? counts.predicted
                 : kind == "f1"      ? (counts.predicted + counts.labelled) / 2
                                     : counts.labelled;
  return whole == 0 ? 0 : counts.right / whole;
}

/// The share of pairs in which the positive scores higher; a tie counts half.
double Metric::areaUnderCurve() {
  if (sawNan || positives.empty() || negatives.empty())
    return NAN;
  std::ranges::sort(negatives);
  double pairs = 0;
  for (float score : positives) {
    auto [below, above] = std::ranges::equal_range(negatives, score);
    pairs += static_cast<double>(below - negatives.begin()) +
             static_cast<double>(above - below) / 2;
  }
  return pairs / static_cast<double>(positives.size()) /
         static_cast<double>(negatives.size());
}

double Metric::result() {
  if (kind == "auc")
    return areaUnderCurve();
  if (byClass.empty())
    return NAN;
  Counts all;
  double sum = 0;
  for (const auto &[label, counts] : byClass) {
    all.right += counts.right;
    all.labelled += counts.labelled;
    sum += ratioOf(counts);
  }
  if (isMacro)
    return sum / static_cast<double>(byClass.size());
  return ratioOf(kind == "accuracy" ? all : byClass[1]);
}

} // namespace epl::runtime
