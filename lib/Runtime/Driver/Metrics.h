// Metrics of classifiers, defined as scikit-learn defines them.

#ifndef EPL_RUNTIME_DRIVER_METRICS_H
#define EPL_RUNTIME_DRIVER_METRICS_H

#include <map>
#include <string>
#include <vector>

namespace epl::runtime {

class Metric {
public:
  /// An element with this label does not count, as in a cross-entropy.
  static constexpr double ignoredLabel = -100;

  /// accuracy, auc, precision, recall or f1; the last three also after
  /// "macro_".
  static bool isKind(std::string_view kind);

  Metric(std::string name, std::string_view kind);

  /// `value` is a score for the AUC, and otherwise a predicted class.
  void add(double value, double label);

  /// NaN where it is not defined.
  double result();

private:
  struct Counts {
    double right = 0;
    double predicted = 0;
    double labelled = 0;
  };

  double ratioOf(const Counts &counts) const;
  double areaUnderCurve();

  std::string name;
  bool isMacro;
  std::string kind;
  std::map<double, Counts> byClass;
  std::vector<float> positives;
  std::vector<float> negatives;
  bool sawNan = false;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_METRICS_H
