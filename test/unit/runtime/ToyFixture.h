// Runs the toy program as a user would, in a bare environment.

#ifndef EPL_TEST_UNIT_RUNTIME_TOYFIXTURE_H
#define EPL_TEST_UNIT_RUNTIME_TOYFIXTURE_H

#include "Helpers.h"

#include <nlohmann/json.hpp>

namespace epl::runtime {

/// The toy program of that path, or its copy in TEST_TOY_FOLDER, which
/// test/sanitizers/check sets.
std::string findToy(const std::filesystem::path &built);

class Toy : public InFolder {
protected:
  using Words = std::vector<std::string>;

  static constexpr int64_t examples = 61;
  static constexpr int64_t width = 4;

  /// Writes the files "data" and "start".
  Toy();

  void writeData() const;

  pid_t start(int ranks, const Words &arguments,
              const std::string &errorPath = "stderr") const;

  /// The exit status, or minus the signal. Fills in `out` and `err`.
  int finish(pid_t process);

  int run(int ranks, const Words &arguments) {
    return finish(start(ranks, arguments));
  }

  /// What a run that must fail printed, without notes and progress.
  std::string failure(int ranks, const Words &arguments);
  std::string errorLines() const;

  void patch(const std::string &path, const nlohmann::json &value);
  static std::vector<nlohmann::json> readLog();

  std::vector<float> x;
  std::vector<int64_t> labels;
  std::vector<float> startingWeights{0.5, -1, 2, 0.25};
  Words command{findToy(EPL_TOY_PROGRAM)};
  Words environment;
  std::string out;
  std::string err;
};

} // namespace epl::runtime

#endif // EPL_TEST_UNIT_RUNTIME_TOYFIXTURE_H
