// Parses what the manifest says of schedules, collections and totals.

#include "Execution/ManifestParts.h"

namespace epl::runtime {

using nlohmann::json;

static Formula parseFormula(const json &entry) {
  if (entry.is_number())
    return {"number", entry};
  Formula formula{entry.at(0)};
  for (size_t i = 1; i < entry.size(); ++i) {
    if (entry[i].is_string())
      formula.output = entry[i];
    else
      formula.operands.push_back(parseFormula(entry[i]));
  }
  return formula;
}

void parseReporting(const json &manifest, Program &program) {
  for (const json &entry : optionalList(manifest, "schedules")) {
    RateTable &table = program.rateTables.emplace_back();
    optionalList(entry, "steps").get_to(table.steps);
    optionalList(entry, "factors").get_to(table.factors);
    if (table.steps.size() != table.factors.size() ||
        (!table.steps.empty() && table.steps.front() != 1))
      fail("a schedule must have a factor for each of its steps, from 1");
  }
  program.rateTables.resize(program.learningRates.size());
  for (const auto &[name, kind] : optionalList(manifest, "collections").items())
    program.reporting.collections[name] = kind;
  for (const auto &[name, formula] : optionalList(manifest, "totals").items())
    program.reporting.totals[name] = parseFormula(formula);
}

} // namespace epl::runtime
