// Combines, over the batches of an evaluation, the reductions behind its
// outputs.

#include "Driver/Totals.h"

#include "Support/Messages.h"

#include <algorithm>
#include <cmath>

namespace epl::runtime {
namespace {

double apply(std::string_view op, double a, double b, double c) {
  const std::initializer_list<std::pair<std::string_view, double>> results{
      {"add", a + b},
      {"sub", a - b},
      {"mul", a * b},
      {"div", a / b},
      {"neg", -a},
      {"abs", std::abs(a)},
      {"sqrt", std::sqrt(a)},
      {"exp", std::exp(a)},
      {"log", std::log(a)},
      {"pow", std::pow(a, b)},
      {"max", std::max(a, b)},
      {"min", std::min(a, b)},
      {"eq", a == b},
      {"ne", a != b},
      {"lt", a < b},
      {"le", a <= b},
      {"gt", a > b},
      {"ge", a >= b},
      {"select", a != 0 ? b : c}};
  for (auto [name, result] : results)
    if (name == op)
      return result;
  fail("the manifest has a total with the unknown operation ", quote(op));
}

/// A tensor repeats in each row.
int64_t countOf(const Output &part) {
  return part.perExample ? part.shape.back() : 1;
}

} // namespace

bool Totals::fit(std::span<const Output> outputs) const {
  return std::ranges::all_of(outputs, [&](const Output &output) {
    auto part = parts.find(output.name);
    return part == parts.end() ||
           std::ssize(part->second.sum) == countOf(output);
  });
}

void Totals::add(std::span<const Output> outputs, Device &device, int64_t rows,
                 int64_t batchSize) {
  examples += static_cast<double>(rows);
  batches += static_cast<double>(rows) / static_cast<double>(batchSize);
  for (const Output &output : outputs) {
    if (!isPart(output))
      continue;
    int64_t count = countOf(output);
    std::vector<std::byte> bytes(count * byteWidth(output.type));
    device.read(output.offset, bytes);
    Numbers values(count);
    if (convertElements(output.type, bytes.data(), ElementType::F64,
                        reinterpret_cast<std::byte *>(&values[0]), count))
      values = NAN;
    Part &part =
        parts
            .try_emplace(output.name,
                         Part{Numbers(count), Numbers(count), values, values})
            .first->second;
    part.sum += values;
    part.weightedSum += values * static_cast<double>(rows);
    for (int64_t i = 0; i < count; ++i) {
      bool isNan = std::isnan(values[i]);
      part.largest[i] = isNan ? NAN : std::max(part.largest[i], values[i]);
      part.smallest[i] = isNan ? NAN : std::min(part.smallest[i], values[i]);
    }
  }
}

Totals::Numbers Totals::evaluate(const Formula &formula) const {
  const std::string &op = formula.op;
  if (op == "number")
    return {formula.number};
  if (op == "batches")
    return {batches};
  if (auto found = parts.find(formula.output); found != parts.end()) {
    const Part &part = found->second;
    if (op == "mean")
      return part.weightedSum / examples;
    return op == "sum"       ? part.sum
           : op == "largest" ? part.largest
                             : part.smallest;
  }
  std::array<Numbers, 3> in{Numbers(1), Numbers(1), Numbers(1)};
  for (size_t i = 0; i < formula.operands.size(); ++i)
    in.at(i) = evaluate(formula.operands[i]);
  if (op == "average")
    return {in[0].sum() / static_cast<double>(in[0].size())};
  // A single number stands for a tensor that is full of it.
  Numbers result(std::max({in[0].size(), in[1].size(), in[2].size()}));
  for (size_t i = 0; i < result.size(); ++i)
    result[i] = apply(op, in[0][i % in[0].size()], in[1][i % in[1].size()],
                      in[2][i % in[2].size()]);
  return result;
}

bool Totals::areFinite(const Formula &formula) const {
  if (!formula.output.empty())
    return std::isfinite(evaluate(formula).sum());
  return std::ranges::all_of(formula.operands, [&](const Formula &operand) {
    return areFinite(operand);
  });
}

} // namespace epl::runtime
