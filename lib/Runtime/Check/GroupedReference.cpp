// Grouped matmuls and sorts, an element at a time.

#include "Check/Trial.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>

namespace epl::runtime::check {

void expectGroupedMatmul(Trial &trial) {
  const Operand &a = trial.inputs.at(0), &b = trial.inputs.at(1);
  Operand &sizes = trial.inputs.at(2);
  bool sumsRows = b.view.shape.size() == 2;
  int64_t rows = a.view.shape[sumsRows ? 1 : 0];
  // Group g has the rows from starts[g] to starts[g + 1]. Some have none.
  Shape starts{0, rows};
  while (std::ssize(starts) <= sizes.view.shape[0])
    starts.push_back(trial.pick(rows + 1));
  std::ranges::sort(starts);
  for (int64_t group = 0; group < sizes.view.shape[0]; ++group)
    sizes.set({group}, static_cast<double>(starts[group + 1] - starts[group]));

  bool adds = trial.attributes.value("adds", false);
  trial.sample(0, [&](const Shape &index) {
    Sum sum;
    if (sumsRows) {
      for (int64_t row = starts[index[0]]; row < starts[index[0] + 1]; ++row)
        sum.add(a.at({index[1], row}) * b.at({row, index[2]}));
    } else {
      int64_t group =
          std::ranges::upper_bound(starts, index[0]) - starts.begin() - 1;
      for (int64_t k = 0; k < a.view.shape[1]; ++k)
        sum.add(a.at({index[0], k}) * b.at({group, k, index[1]}));
    }
    if (adds)
      sum.add(trial.outputs[0].at(index));
    return sum;
  });
}

void expectSort(Trial &trial) {
  Operand &keys = trial.inputs.at(0);
  keys.scale(128);
  double sign = trial.attributes.value("descending", false) ? -1 : 1;
  auto orderOf = [&](int64_t row) {
    std::vector<std::pair<double, int64_t>> order;
    order.reserve(keys.view.shape[1]);
    for (int64_t i = 0; i < keys.view.shape[1]; ++i)
      order.emplace_back(sign * keys.at({row, i}), i);
    std::ranges::sort(order);
    return order;
  };
  trial.sample(0, [&](const Shape &index) {
    return Sum{static_cast<double>(orderOf(index[0])[index[1]].second)};
  });
  trial.sample(1, [&](const Shape &index) {
    std::vector order = orderOf(index[0]);
    std::pair own(sign * keys.at(index), index[1]);
    return Sum{
        static_cast<double>(std::ranges::find(order, own) - order.begin())};
  });
}

} // namespace epl::runtime::check
