// Runs the toy program as a user would, in a bare environment.

#include "ToyFixture.h"

#include <fcntl.h>
#include <random>
#include <spawn.h>
#include <sys/wait.h>

namespace epl::runtime {
namespace {

std::vector<char *> pointersTo(std::vector<std::string> &words) {
  std::vector<char *> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(),
                         [](std::string &word) { return word.data(); });
  return pointers;
}

} // namespace

std::string findToy(const std::filesystem::path &built) {
  const char *folder = std::getenv("TEST_TOY_FOLDER");
  return folder != nullptr ? folder / built.filename() : built;
}

Toy::Toy() {
  std::mt19937 random(7);
  for (int64_t row = 0; row < examples; ++row) {
    labels.push_back(static_cast<int64_t>(random() % 10));
    for (int64_t i = 0; i < width; ++i)
      x.push_back(static_cast<float>(random() % 200) / 100 - 1);
  }
  writeData();
  writeTensors("start",
               {{"w", ElementType::F32, {width}, startingWeights},
                {"steps", ElementType::I64, {}, std::vector<int64_t>{100}}});
}

void Toy::writeData() const {
  int64_t rows = std::ssize(labels);
  writeTensors("data", {{"x", ElementType::F32, {rows, width}, x},
                        {"label", ElementType::I64, {rows}, labels}});
}

pid_t Toy::start(int ranks, const Words &arguments,
                 const std::string &errorPath) const {
  Words words = command;
  words.insert(words.end(), arguments.begin(), arguments.end());
  Words variables = environment;
  variables.push_back("EPL_TOY_RANKS=" + std::to_string(ranks));

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, 1, "stdout",
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_addopen(&files, 2, errorPath.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY,
                                   0600);
  // A shell makes background jobs ignore SIGINT.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);

  pid_t process = 0;
  int error =
      posix_spawn(&process, command.front().c_str(), &files, &attributes,
                  pointersTo(words).data(), pointersTo(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0)
    throw std::runtime_error("cannot start " + command.front());
  return process;
}

int Toy::finish(pid_t process) {
  int status = 0;
  waitpid(process, &status, 0);
  out = readText("stdout");
  err = readText("stderr");
  return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

std::string Toy::failure(int ranks, const Words &arguments) {
  EXPECT_EQ(run(ranks, arguments), 1) << err;
  return errorLines();
}

std::string Toy::errorLines() const {
  std::istringstream lines(err);
  std::string rest;
  for (std::string line; std::getline(lines, line);)
    if (!line.starts_with("note: ") &&
        line.find("examples/s") == std::string::npos)
      rest += (rest.empty() ? "" : "\n") + line;
  return rest;
}

void Toy::patch(const std::string &path, const nlohmann::json &value) {
  nlohmann::json change = {{"op", value.is_null() ? "remove" : "replace"},
                           {"path", path},
                           {"value", value}};
  environment = {"EPL_TOY_PATCH=[" + change.dump() + "]"};
}

std::vector<nlohmann::json> Toy::readLog() {
  std::ifstream file("log");
  std::vector<nlohmann::json> records;
  for (std::string line; std::getline(file, line);)
    records.push_back(nlohmann::json::parse(line));
  return records;
}

} // namespace epl::runtime
